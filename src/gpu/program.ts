// Replay. Pipelines, parameters and bind groups are made once; after that a run uploads its inputs, encodes the same
// dispatches again and submits them. It makes no buffer and reads nothing back.

import { InputError } from "../errors.ts";
import { timePass, timerOf } from "../profiling/timer.ts";
import type { Device } from "./device.ts";
import { type Exchange, exchangerOf } from "./distributed/exchange.ts";
import { assemble, writeParameters } from "./kernel.ts";
import { type Pipeline, pipelineFor } from "./pipelines.ts";
import { type Launch, PARAMETER_BYTES, type Plan, planLaunches } from "./plan.ts";
import { poolOf } from "./pool.ts";
import { ELEMENT_BYTES, overlap, Persistent, type Region, type Storage, tick, upload } from "./storage.ts";
import { inSubmits, measureIfNeeded, type Slice } from "./submits.ts";

type Encode = (pass: GPUComputePassEncoder, slice: Slice) => void;

/** Dispatches that are submitted together, and then perhaps an exchange. On one rank, a program is a single leg. */
interface Leg {
  /** The latest exchange whose result it needs, or -1. */
  readonly needs: number;
  readonly first: number;
  end: number;
  exchange?: number;
}

export class Program {
  readonly plan: Plan;
  readonly launches: readonly Launch[];
  readonly #legs: readonly Leg[];
  readonly #changes: ReadonlySet<Persistent>;
  /** What each dispatch's parameters now hold. */
  readonly #firstGroups: number[];
  #pipelines: Promise<Pipeline[]> | undefined;
  #parameters: GPUBuffer | undefined;
  #bound: { generation: number; groups: GPUBindGroup[] } | undefined;
  #disposed = false;

  constructor(
    readonly device: Device,
    launches: readonly (Launch | Exchange)[],
  ) {
    this.plan = planLaunches(launches, device.capabilities);
    this.launches = launches.filter((launch) => "kernel" in launch);
    this.#legs = legsOf(this.plan);
    this.#firstGroups = this.plan.dispatches.map(({ firstGroup }) => firstGroup);
    const written = launches.flatMap((launch) => launch.writes.map((region) => region.storage));
    this.#changes = new Set(written.filter((storage) => storage instanceof Persistent));
    poolOf(device).join(this.plan);
  }

  /** Compiles the shaders and measures the GPU's speed, if that is still to do. */
  prepare(): Promise<Pipeline[]> {
    this.#pipelines ??= Promise.all(
      this.plan.dispatches.map(({ launch }) => pipelineFor(this.device, launch.kernel.name, assemble(launch))),
    ).then(async (pipelines) => {
      await measureIfNeeded(this.device, this.plan.dispatches);
      return pipelines;
    });
    return this.#pipelines;
  }

  /** Resolves once the GPU has accepted the work, which is before it has finished. */
  async run(): Promise<void> {
    const pipelines = await this.prepare();
    if (this.#disposed) throw new InputError("A compiled function was disposed during a call. Await the call first.");
    this.launches.forEach(checkLive);
    this.launches.forEach(checkIndices);
    const { device, plan } = this;
    // Billions of first weights take minutes. Between parameters the host gets a turn, to show that it is alive.
    for (const persistent of plan.persistents) {
      while (persistent.isSlowToInitialize) {
        await device.guard(`while writing ${persistent.label}`, () => persistent.initializeNext());
        await device.finish();
      }
    }
    const timer = timerOf(device);
    const due = new Set(plan.exchanges.filter(({ when }) => when?.() ?? true));
    if (due.size > 0) exchangerOf(device).checkAgreement([...due]);
    const arrivals: Promise<void>[] = [];
    let encode: Encode | undefined;

    for (const { needs, first, end, exchange = -1 } of this.#legs) {
      // Exchanges end in order, so the latest stands for all before it.
      if (needs >= 0) await arrivals.findLast((arrival, index) => arrival !== undefined && index <= needs);
      const submits = inSubmits(plan.dispatches, first, end, device.peakFlops);
      await device.guard("while running a step", (raw) => {
        encode ??= this.#begin(raw, pipelines);
        if (!timer) for (const slices of submits) submit(raw, encode, slices);
      });
      const timed = timer ? submits.flat() : [];
      await timer?.(timed, (pass, index) => encode?.(pass, timed[index]));
      if (!due.has(plan.exchanges[exchange])) continue;
      const { done } = await exchangerOf(device).start(plan.exchanges[exchange], (storage) => this.#bufferOf(storage));
      arrivals[exchange] = done;
    }
    await arrivals.at(-1);
  }

  /** Milliseconds for one run, from a single pass that holds `repeats` of them. It is for programs with no exchange. */
  async time(repeats: number): Promise<number> {
    const pipelines = await this.prepare();
    const encode = await this.device.guard("while timing a kernel", (raw) => this.#begin(raw, pipelines));
    const slices = this.plan.dispatches.map((dispatch, index) => ({ ...dispatch, index }));
    const ms = await timePass(this.device, (pass) => {
      for (let done = 0; done < repeats; done++) for (const slice of slices) encode(pass, slice);
    });
    return ms / repeats;
  }

  dispose(): void {
    this.#disposed = true;
    poolOf(this.device).leave(this.plan);
    if (this.#parameters) this.device.destroyBuffer(this.#parameters);
    this.#parameters = undefined;
  }

  /** Uploads the inputs, and gives the way to encode a dispatch. */
  #begin(raw: GPUDevice, pipelines: readonly Pipeline[]): Encode {
    for (const persistent of this.plan.persistents) persistent.initialize();
    for (const storage of this.plan.slotOf.keys()) {
      if (storage.kind === "upload") upload(this.device, this.#bufferOf(storage), 0, storage.data);
    }
    const groups = this.#bindGroups(raw, pipelines);
    for (const persistent of this.#changes) persistent.changedAt = tick();
    return (pass, { index, firstGroup, groups: count }) => {
      // The slices of a dispatch share its parameters. They are in different submits, and the queue keeps its order.
      if (this.#firstGroups[index] !== firstGroup) {
        upload(
          this.device,
          this.#parameters as GPUBuffer,
          (index * PARAMETER_BYTES) / ELEMENT_BYTES,
          Uint32Array.of(firstGroup),
        );
        this.#firstGroups[index] = firstGroup;
      }
      pass.setPipeline(pipelines[index].pipeline);
      pass.setBindGroup(0, groups[index]);
      pass.dispatchWorkgroups(count);
    };
  }

  /** What each submit would hold, with the inputs that the program now has. */
  submits(): Slice[][] {
    return this.#legs.flatMap(({ first, end }) => inSubmits(this.plan.dispatches, first, end, this.device.peakFlops));
  }

  #bufferOf(storage: Storage): GPUBuffer {
    if (storage instanceof Persistent) return storage.buffer;
    return poolOf(this.device).buffer(this.plan.slotOf.get(storage) as number);
  }

  #bindGroups(raw: GPUDevice, pipelines: readonly Pipeline[]): GPUBindGroup[] {
    const { generation } = poolOf(this.device);
    if (this.#bound?.generation === generation) return this.#bound.groups;
    this.#parameters ??= this.#createParameters();
    const parameters = this.#parameters;
    const bind = ({ storage, offset, size }: Region): GPUBufferBinding => ({
      buffer: this.#bufferOf(storage),
      offset: offset * ELEMENT_BYTES,
      size: size * ELEMENT_BYTES,
    });
    const groups = this.plan.dispatches.map(({ launch }, index) => {
      const own = { buffer: parameters, offset: index * PARAMETER_BYTES, size: PARAMETER_BYTES };
      const resources = [...launch.reads.map(bind), ...launch.writes.map(bind), own];
      const entries = resources.map((resource, binding) => ({ binding, resource }));
      return raw.createBindGroup({ label: launch.kernel.name, layout: pipelines[index].layout, entries });
    });
    this.#bound = { generation, groups };
    return groups;
  }

  #createParameters(): GPUBuffer {
    const bytes = new ArrayBuffer(Math.max(1, this.plan.dispatches.length) * PARAMETER_BYTES);
    this.plan.dispatches.forEach(({ launch, firstGroup }, index) => {
      writeParameters(launch.shader, firstGroup, bytes, index * PARAMETER_BYTES);
    });
    const usage = GPUBufferUsage.UNIFORM | GPUBufferUsage.COPY_DST;
    const buffer = this.device.createBuffer("parameters", bytes.byteLength, usage);
    upload(this.device, buffer, 0, new Uint32Array(bytes));
    return buffer;
  }
}

function submit(raw: GPUDevice, encode: Encode, slices: readonly Slice[]): void {
  const encoder = raw.createCommandEncoder();
  const pass = encoder.beginComputePass();
  for (const slice of slices) encode(pass, slice);
  pass.end();
  raw.queue.submit([encoder.finish()]);
}

function legsOf({ dispatches, exchanges }: Plan): Leg[] {
  const legs: Leg[] = [{ needs: -1, first: 0, end: 0 }];
  const arriving = new Map<Storage, { region: Region; exchange: number }[]>();
  /** The leg that can take this next. A new one begins after an exchange, and where a result must be waited for. */
  function legFor(regions: readonly Region[]): Leg {
    const last = legs[legs.length - 1];
    // A planned buffer passes to another value after its last use, so by then all of it must have arrived.
    const latest = (used: Region): number =>
      arriving.get(used.storage)?.findLast(({ region }) => used.storage.kind === "transient" || overlap(region, used))
        ?.exchange ?? -1;
    const needs = Math.max(last.needs, ...regions.map(latest));
    if (last.exchange !== undefined || needs > last.needs) legs.push({ needs, first: last.end, end: last.end });
    return legs[legs.length - 1];
  }
  for (let at = 0, next = 0; at <= dispatches.length; at++) {
    for (; exchanges[next]?.after === at; next++) {
      // Results arrive in order, so one may set out while an earlier one is still to write the same range.
      legFor(exchanges[next].reads).exchange = next;
      for (const region of exchanges[next].writes) {
        const list = arriving.get(region.storage) ?? [];
        list.push({ region, exchange: next });
        arriving.set(region.storage, list);
      }
    }
    const launch = dispatches[at]?.launch;
    if (launch) legFor([...launch.reads, ...launch.writes]).end++;
  }
  return legs;
}

function checkLive({ reads, writes }: Launch): void {
  for (const { storage, offset, size } of [...reads, ...writes]) {
    if (storage instanceof Persistent) storage.checkLive(offset, size);
  }
}

/** A GPU reads some other element when an index is out of range, so indices are checked while still on the host. */
function checkIndices({ kernel: { name, indices }, reads }: Launch): void {
  if (!indices) return;
  const { storage, offset, size } = reads[indices.input];
  if (storage.kind !== "upload") return;
  const { data } = storage;
  for (let at = offset; at < offset + size; at++) {
    if (data[at] < indices.below) continue;
    throw new InputError(`${name}: the index ${data[at]} at position ${at} must be below ${indices.below}.`);
  }
}
