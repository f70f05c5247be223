// A program is a fixed list of dispatches that is replayed, like a CUDA graph. Pipelines, parameters and bind groups
// are created once. After that, a run only uploads its inputs, encodes the dispatches and submits them. It allocates no
// buffer and reads nothing back.

import { InputError } from "../errors.ts";
import type { Device } from "./device.ts";
import { checkRanksAgree, exchangerOf } from "./distributed/exchange.ts";
import type { Exchange } from "./distributed/messages.ts";
import { type Segment, segmentsOf } from "./distributed/segments.ts";
import { assemble, writeParameters } from "./kernel.ts";
import { type Pipeline, pipelineFor } from "./pipelines.ts";
import { type Launch, PARAMETER_BYTES, type Plan, planLaunches } from "./plan.ts";
import { poolOf } from "./pool.ts";
import { ELEMENT_BYTES, Persistent, type Region, type Storage, tick, upload } from "./storage.ts";
import { inSubmits, measureIfNeeded, type Slice } from "./submits.ts";

type Encode = (pass: GPUComputePassEncoder, slices: readonly Slice[]) => void;
type Timer = (slices: readonly Slice[], encode: (pass: GPUComputePassEncoder, slice: Slice) => void) => Promise<void>;

/** While a device is profiled, its programs hand their dispatches to this. */
export const timers = new WeakMap<Device, Timer>();

export class Program {
  readonly plan: Plan;
  readonly launches: readonly Launch[];
  readonly #segments: readonly Segment[];
  readonly #mutated: ReadonlySet<Persistent>;
  /** The `firstGroup` that each dispatch's parameters currently hold on the GPU. */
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
    this.#segments = segmentsOf(this.plan);
    this.#firstGroups = this.plan.dispatches.map(({ firstGroup }) => firstGroup);
    const written = launches.flatMap((launch) => launch.writes.map((region) => region.storage));
    this.#mutated = new Set(written.filter((storage) => storage instanceof Persistent));
    poolOf(device).join(this.plan);
  }

  /** Compiles the shaders and measures the GPU's speed, on the first call. */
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
    // Initializing billions of weights takes minutes. Yield between tensors, so that the host stays responsive.
    for (const persistent of plan.persistents) {
      while (persistent.isSlowToInitialize) {
        await device.guard(`while writing ${persistent.label}`, () => persistent.initializeNext());
        await device.finish();
      }
    }
    const timer = timers.get(device);
    const active = new Set(plan.exchanges.filter(({ when }) => when?.() ?? true));
    if (active.size > 0) checkRanksAgree(device, [...active]);
    const arrivals: Promise<void>[] = [];
    let encode: Encode;

    for (const { waitsFor, first, end, exchange = -1 } of this.#segments) {
      // Exchanges finish in order, so it is enough to wait for the latest that was not skipped.
      if (waitsFor >= 0) await arrivals.findLast((arrival, index) => arrival !== undefined && index <= waitsFor);
      const submits = inSubmits(plan.dispatches, first, end, device.peakFlops);
      await device.guard("while running a step", () => {
        encode ??= this.begin(pipelines);
        if (!timer) for (const slices of submits) device.submitPass((pass) => encode(pass, slices));
      });
      // While profiling, the timer submits each dispatch by itself.
      await timer?.(submits.flat(), (pass, slice) => encode(pass, [slice]));
      if (!active.has(plan.exchanges[exchange])) continue;
      const { done } = await exchangerOf(device).start({
        ...plan.exchanges[exchange],
        device,
        bufferOf: this.#bufferOf,
      });
      arrivals[exchange] = done;
    }
    await arrivals.at(-1);
  }

  dispose(): void {
    this.#disposed = true;
    poolOf(this.device).leave(this.plan);
    if (this.#parameters) this.device.destroyBuffer(this.#parameters);
    this.#parameters = undefined;
  }

  /** Uploads the inputs, and returns the function that encodes dispatches. Call inside `device.guard`. */
  begin(pipelines: readonly Pipeline[]): Encode {
    for (const persistent of this.plan.persistents) persistent.initialize();
    for (const storage of this.plan.slotOf.keys()) {
      if (storage.kind === "upload") upload(this.device, this.#bufferOf(storage), 0, storage.data);
    }
    const groups = this.#bindGroups(pipelines);
    for (const persistent of this.#mutated) persistent.changedAt = tick();
    return (pass, slices) => {
      for (const { index, firstGroup, groups: count } of slices) {
        this.#setFirstGroup(index, firstGroup);
        pass.setPipeline(pipelines[index].pipeline);
        pass.setBindGroup(0, groups[index]);
        pass.dispatchWorkgroups(count);
      }
    };
  }

  /** The slices of a dispatch share its parameters. That is safe: they are in different submits, which run in order. */
  #setFirstGroup(index: number, firstGroup: number): void {
    if (this.#firstGroups[index] === firstGroup) return;
    const offset = (index * PARAMETER_BYTES) / ELEMENT_BYTES;
    upload(this.device, this.#parameters as GPUBuffer, offset, Uint32Array.of(firstGroup));
    this.#firstGroups[index] = firstGroup;
  }

  readonly #bufferOf = (storage: Storage): GPUBuffer =>
    storage instanceof Persistent
      ? storage.buffer
      : poolOf(this.device).buffer(this.plan.slotOf.get(storage) as number);

  #bindGroups(pipelines: readonly Pipeline[]): GPUBindGroup[] {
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
      const uniforms = { buffer: parameters, offset: index * PARAMETER_BYTES, size: PARAMETER_BYTES };
      const resources = [...launch.reads.map(bind), ...launch.writes.map(bind), uniforms];
      return this.device.createBindGroup(launch.kernel.name, pipelines[index].layout, resources);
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

function checkLive({ reads, writes }: Launch): void {
  for (const { storage, offset, size } of [...reads, ...writes]) {
    if (storage instanceof Persistent) storage.checkLive(offset, size);
  }
}

/** An out-of-range index raises no error on a GPU, so indices such as token ids are checked on the host. */
function checkIndices({ kernel: { name, indices }, reads }: Launch): void {
  if (!indices) return;
  const { storage, offset, size } = reads[indices.input];
  if (storage.kind !== "upload") return;
  const { data } = storage;
  for (let at = offset; at < offset + size; at++) {
    const signed = data[at] | 0;
    if (data[at] < indices.below || signed === indices.ignored) continue;
    const rule = signed < 0 ? "cannot be negative" : `must be below ${indices.below}`;
    throw new InputError(`${name}: the index ${signed} at position ${at} ${rule}.`);
  }
}
