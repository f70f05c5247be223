// Times dispatches on the GPU. While profiling, a program hands its dispatches to a timer, which submits each by
// itself. They still run once and in order, so results do not change.
//
// With timestamp queries, WebGPU's counterpart of CUDA events, the GPU records when each dispatch begins and ends.
// Browsers round those times to about 0.1 ms, which averages out. Without them the host waits for each submit, and the
// times include that wait.

import type { Device } from "../gpu/device.ts";
import type { Kernel } from "../gpu/kernel.ts";
import type { Dispatch } from "../gpu/plan.ts";

type Encode<T> = (pass: GPUComputePassEncoder, item: T) => void;
type Timer = <T extends Dispatch>(dispatches: readonly T[], encode: Encode<T>) => Promise<void>;

/** When a dispatch ran, in milliseconds on the clock of `performance.now()`. */
export interface Interval {
  readonly start: number;
  readonly ms: number;
}

export type Clock = "timestamps" | "submits";

/** A query set holds at most 4,096 timestamps. */
const MAX_TIMED_PASSES = 2048;
const TIMESTAMP_BYTES = 8;

const timers = new WeakMap<Device, Timer>();

export function timerOf(device: Device): Timer | undefined {
  return timers.get(device);
}

export function clockOf(device: Device): Clock {
  return device.raw.features.has("timestamp-query") ? "timestamps" : "submits";
}

/**
 * Calls `onDispatch` with the time of each dispatch that `work` runs, while that run's inputs are still in place.
 * Nothing else may use the device meanwhile, and `work` must await each program before it starts the next.
 */
export async function timeDispatches<T>(
  device: Device,
  work: () => Promise<T>,
  onDispatch: (dispatch: Dispatch, interval: Interval) => void,
): Promise<T> {
  timers.set(device, async (dispatches, encode) => {
    for (let first = 0; first < dispatches.length; first += MAX_TIMED_PASSES) {
      const batch = dispatches.slice(first, first + MAX_TIMED_PASSES);
      const intervals = await timePasses(device, batch, encode);
      for (const [index, dispatch] of batch.entries()) onDispatch(dispatch, intervals[index]);
    }
  });
  try {
    return await work();
  } finally {
    timers.delete(device);
  }
}

/** Milliseconds for one compute pass. */
export async function timePass(device: Device, encode: (pass: GPUComputePassEncoder) => void): Promise<number> {
  const [{ ms }] = await timePasses(device, [undefined], encode);
  return ms;
}

/** A kernel's name with its boolean settings that are on, as in "matmul (transposeB)". */
export function fullName({ name, settings = {} }: Kernel): string {
  const on = Object.keys(settings).filter((key) => settings[key] === true);
  return on.length > 0 ? `${name} (${on.join(", ")})` : name;
}

/** Runs one pass for each item. */
async function timePasses<T>(device: Device, items: readonly T[], encode: Encode<T>): Promise<Interval[]> {
  await device.finish();
  if (clockOf(device) === "timestamps") return byTimestamps(device, items, encode);
  const intervals: Interval[] = [];
  for (const item of items) {
    const start = performance.now();
    const submitted = device.guard("while timing a kernel", () => device.submitPass((pass) => encode(pass, item)));
    await Promise.all([submitted, device.finish()]);
    intervals.push({ start, ms: performance.now() - start });
  }
  return intervals;
}

async function byTimestamps<T>(device: Device, items: readonly T[], encode: Encode<T>): Promise<Interval[]> {
  const submitted = performance.now();
  const { QUERY_RESOLVE, COPY_SRC, COPY_DST, MAP_READ } = GPUBufferUsage;
  const count = 2 * items.length;
  const bytes = count * TIMESTAMP_BYTES;
  const { querySet, resolved, staging } = await device.guard("while timing the kernels", (raw) => {
    const querySet = raw.createQuerySet({ type: "timestamp", count });
    const resolved = device.createBuffer("timestamps", bytes, QUERY_RESOLVE | COPY_SRC);
    const staging = device.createBuffer("timestamps", bytes, MAP_READ | COPY_DST);
    for (const [index, item] of items.entries()) {
      const timestampWrites = { querySet, beginningOfPassWriteIndex: 2 * index, endOfPassWriteIndex: 2 * index + 1 };
      device.submitPass((pass) => encode(pass, item), { timestampWrites });
    }
    device.submit((encoder) => {
      encoder.resolveQuerySet(querySet, 0, count, resolved, 0);
      encoder.copyBufferToBuffer(resolved, 0, staging, 0, bytes);
    });
    return { querySet, resolved, staging };
  });
  try {
    await device.wait(staging.mapAsync(GPUMapMode.READ));
    const nanoseconds = new BigInt64Array(staging.getMappedRange());
    // The GPU's clock has its own zero, so the first pass is assumed to begin when it was submitted. The clock may also
    // be reset at any moment, which would give a negative time.
    const between = (from: number, to: number): number =>
      Math.max(0, Number(nanoseconds[to] - nanoseconds[from]) / 1e6);
    return items.map((_, i) => ({ start: submitted + between(0, 2 * i), ms: between(2 * i, 2 * i + 1) }));
  } finally {
    querySet.destroy();
    for (const buffer of [resolved, staging]) device.destroyBuffer(buffer);
  }
}
