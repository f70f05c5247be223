// Groups a program's dispatches into submits of about 75 ms. A long submit freezes the screen, and after about 2
// seconds the driver's watchdog resets the GPU. A very short one underuses a large GPU, because the slices of a launch
// write the same buffer and so run one after another. The right size depends on the GPU's speed, which a probe
// measures.

import type { Device } from "./device.ts";
import { pipelineFor } from "./pipelines.ts";
import type { Dispatch } from "./plan.ts";

const SUBMIT_SECONDS = 0.075;
/** The fraction of peak FLOP/s that kernels are assumed to reach. */
const EFFICIENCY = 1 / 3;
/** In FLOP/s. A slow laptop's speed is assumed until some program needs more than one submit at that speed. */
const [ASSUMED_PEAK, HIGHEST_PEAK] = [3e11, 1e14];
/** Reading or writing one element takes about as long as this many FLOPs. */
const WORK_PER_ELEMENT = 32;

/** Some of the workgroups of the plan's dispatch at `index`. */
export interface Slice extends Dispatch {
  readonly index: number;
}

function workPerGroup({ launch: { shader, reads, writes } }: Dispatch): number {
  let moved = 0;
  for (const regions of [reads, writes]) for (const { size } of regions) moved += size;
  return Math.max(shader.work?.() ?? 0, moved * WORK_PER_ELEMENT) / shader.groups;
}

/** The FLOPs that fit in one submit. */
export function submitWork(peakFlops = ASSUMED_PEAK): number {
  return SUBMIT_SECONDS * EFFICIENCY * peakFlops;
}

/** The submits for the dispatches from `first` to `end`. No submit has two slices of one dispatch. */
export function inSubmits(dispatches: readonly Dispatch[], first: number, end: number, peakFlops?: number): Slice[][] {
  const budget = submitWork(peakFlops);
  const submits: Slice[][] = [];
  let room = 0;
  for (let index = first; index < end; index++) {
    const { launch, firstGroup, groups } = dispatches[index];
    const groupWork = workPerGroup(dispatches[index]);
    const size = Math.ceil(groups / Math.ceil((groups * groupWork) / budget));
    for (let done = 0; done < groups; done += size) {
      const slice = { launch, index, firstGroup: firstGroup + done, groups: Math.min(size, groups - done) };
      if (done > 0 || slice.groups * groupWork > room) {
        submits.push([]);
        room = budget;
      }
      submits[submits.length - 1].push(slice);
      room -= slice.groups * groupWork;
    }
  }
  return submits;
}

/** Programs that are prepared together share one measurement, since two probes at once would slow each other down. */
const measurements = new WeakMap<GPUDevice, Promise<number>>();

/**
 * Sets `device.peakFlops`, if it is unknown and would matter to these dispatches. A software adapter is not measured:
 * it has no watchdog, and its speed changes with the machine's load.
 */
export async function measureIfNeeded(device: Device, dispatches: readonly Dispatch[]): Promise<void> {
  if (device.peakFlops !== undefined || device.capabilities.software) return;
  const work = dispatches.reduce((sum, dispatch) => sum + dispatch.groups * workPerGroup(dispatch), 0);
  if (work <= submitWork()) return;
  const { raw } = device;
  const measurement = measurements.get(raw) ?? measurePeak(device).finally(() => measurements.delete(raw));
  measurements.set(raw, measurement);
  device.peakFlops = await measurement;
}

const [THREADS, ROUNDS, PROBE_MS] = [256, 2048, 10];

/**
 * Sixteen independent chains of multiply-adds. The store never happens, but it keeps the compiler from removing them.
 */
const PROBE = `@group(0) @binding(0) var<storage, read_write> result: vec4f;

@compute @workgroup_size(${THREADS})
fn main(@builtin(local_invocation_index) thread: u32) {
  let x = vec4f(0.1, 0.2, 0.3, 0.4) + f32(thread) / 1024;
  var sums = mat4x4f(x, 2 * x, 3 * x, 4 * x);
  for (var round = 0u; round < ${ROUNDS}; round++) {
    sums = mat4x4f(fma(sums[0], x, x), fma(sums[1], x, x), fma(sums[2], x, x), fma(sums[3], x, x));
  }
  let total = sums[0] + sums[1] + sums[2] + sums[3];
  if (dot(total, total) == 0) {
    result = total;
  }
}`;

/**
 * Peak f32 FLOP/s. The probe grows until it takes `PROBE_MS`. Noise can only lower the result, which is the safe side.
 */
async function measurePeak(device: Device): Promise<number> {
  const { pipeline, layout } = await pipelineFor(device, "speed probe", { source: PROBE, reads: 0, writes: 1 });
  const { STORAGE, UNIFORM } = GPUBufferUsage;
  const bindings = [STORAGE, UNIFORM].map((usage) => ({ buffer: device.createBuffer("speed probe", 16, usage) }));
  try {
    async function time(groups: number): Promise<number> {
      await device.finish();
      const start = performance.now();
      const submitted = device.guard("while measuring the GPU's speed", () =>
        device.submitPass((pass) => {
          pass.setPipeline(pipeline);
          pass.setBindGroup(0, device.createBindGroup("speed probe", layout, bindings));
          pass.dispatchWorkgroups(groups);
        }),
      );
      await Promise.all([submitted, device.finish()]);
      return performance.now() - start;
    }
    // Some drivers compile a shader only as it first runs.
    await time(1);
    for (let groups = 4; ; groups = Math.min(4 * groups, device.capabilities.maxGroups)) {
      // A long time is measured twice, so that one stall does not end the search early.
      const first = await time(groups);
      const ms = first < PROBE_MS ? first : Math.min(first, await time(groups));
      if (ms < PROBE_MS && groups < device.capabilities.maxGroups) continue;
      return Math.min(HIGHEST_PEAK, (groups * THREADS * ROUNDS * 32) / (ms / 1000));
    }
  } finally {
    for (const { buffer } of bindings) device.destroyBuffer(buffer);
  }
}
