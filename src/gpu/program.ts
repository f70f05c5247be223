// Replay. Pipelines, parameters and bind groups are made once; after that a run uploads its inputs, encodes the same
// dispatches again and submits them. It makes no buffer and reads nothing back.

import { InputError } from "../errors.ts";
import type { Device } from "./device.ts";
import { assemble, writeParameters } from "./kernel.ts";
import { type Pipeline, pipelineFor } from "./pipelines.ts";
import { type Launch, PARAMETER_BYTES, type Plan, planLaunches, SUBMIT_WORK } from "./plan.ts";
import { poolOf } from "./pool.ts";
import { type Encode, timerOf } from "./profile.ts";
import { ELEMENT_BYTES, type Region, Resident, type Storage, tick, upload } from "./storage.ts";

export class Program {
  readonly plan: Plan;
  readonly #changes: ReadonlySet<Resident>;
  #pipelines: Promise<Pipeline[]> | undefined;
  #parameters: GPUBuffer | undefined;
  #bound: { generation: number; groups: GPUBindGroup[] } | undefined;
  #disposed = false;

  constructor(
    readonly device: Device,
    private readonly launches: readonly Launch[],
  ) {
    this.plan = planLaunches(launches, device.capabilities);
    const written = launches.flatMap((launch) => launch.writes.map((region) => region.storage));
    this.#changes = new Set(written.filter((storage) => storage instanceof Resident));
    poolOf(device).join(this.plan);
  }

  /** Compiles the shaders, if that is still to do. */
  prepare(): Promise<Pipeline[]> {
    this.#pipelines ??= Promise.all(
      this.plan.dispatches.map(({ launch: { kernel, shader, epilogue } }) =>
        pipelineFor(this.device, kernel.name, assemble(shader, epilogue)),
      ),
    );
    return this.#pipelines;
  }

  /** Resolves once the GPU has accepted the work, which is before it has finished. */
  async run(): Promise<void> {
    const pipelines = await this.prepare();
    if (this.#disposed) throw new InputError("A compiled function was disposed during a call. Await the call first.");
    this.launches.forEach(checkLive);
    this.launches.forEach(checkIndices);
    const timer = timerOf(this.device);
    const encode = await this.device.guard("while running a step", (raw) => {
      for (const resident of this.plan.residents) resident.initialize();
      for (const storage of this.plan.slotOf.keys()) {
        if (storage.kind === "upload") upload(this.device, this.#bufferOf(storage), 0, storage.data);
      }
      const encode = this.#encoder(pipelines, this.#bindGroups(raw, pipelines));
      if (!timer) this.#submit(raw, encode);
      for (const resident of this.#changes) resident.changedAt = tick();
      return encode;
    });
    if (timer) await timer(this.plan.dispatches, encode);
  }

  dispose(): void {
    this.#disposed = true;
    poolOf(this.device).leave(this.plan);
    if (this.#parameters) this.device.destroyBuffer(this.#parameters);
    this.#parameters = undefined;
  }

  #encoder(pipelines: readonly Pipeline[], groups: readonly GPUBindGroup[]): Encode {
    return (pass, index) => {
      pass.setPipeline(pipelines[index].pipeline);
      pass.setBindGroup(0, groups[index]);
      pass.dispatchWorkgroups(this.plan.dispatches[index].groups);
    };
  }

  #submit(raw: GPUDevice, encode: Encode): void {
    const { dispatches } = this.plan;
    for (let next = 0; next < dispatches.length; ) {
      const encoder = raw.createCommandEncoder();
      const pass = encoder.beginComputePass();
      for (let work = 0; next < dispatches.length && work < SUBMIT_WORK / 2; next++) {
        encode(pass, next);
        work += dispatches[next].work;
      }
      pass.end();
      raw.queue.submit([encoder.finish()]);
    }
  }

  #bufferOf(storage: Storage): GPUBuffer {
    if (storage instanceof Resident) return storage.buffer;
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

function checkLive({ reads, writes }: Launch): void {
  for (const { storage, offset, size } of [...reads, ...writes]) {
    if (storage instanceof Resident) storage.checkLive(offset, size);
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
