// Where the GPU's time goes. While work is profiled, programs hand their dispatches to a timer, which submits each on
// its own. They run once and in order, as ever, so the results do not change.
//
// With timestamp queries the GPU notes when each dispatch begins and ends. Browsers round those times to about 0.1 ms,
// which evens out over many repeats. Without them the host waits for each submit, and the wait counts too.

import type { Device } from "../gpu/device.ts";
import type { Kernel } from "../gpu/kernel.ts";
import type { Dispatch } from "../gpu/plan.ts";

/** Puts one of a program's dispatches into a pass. */
type Encode = (pass: GPUComputePassEncoder, index: number) => void;
type Timer = (dispatches: readonly Dispatch[], encode: Encode) => Promise<void>;

/** When a dispatch ran, in milliseconds on the clock of `performance.now()`. */
export interface Interval {
  readonly start: number;
  readonly ms: number;
}

export type Clock = "timestamps" | "submits";

/** A query set holds at most 4,096 timestamps. */
const QUERIED_DISPATCHES = 2048;
const TIMESTAMP_BYTES = 8;

const timers = new WeakMap<Device, Timer>();

export function timerOf(device: Device): Timer | undefined {
  return timers.get(device);
}

export function clockOf(device: Device): Clock {
  return device.raw.features.has("timestamp-query") ? "timestamps" : "submits";
}

/**
 * Shows `see` each dispatch that `work` runs on the device, while its uploads still hold that run's data. Nothing else
 * may use the device meanwhile, and `work` must await each program before it starts the next.
 */
export async function timeDispatches<T>(
  device: Device,
  work: () => Promise<T>,
  see: (dispatch: Dispatch, interval: Interval) => void,
): Promise<T> {
  const measure = measurerOf(device);
  timers.set(device, async (dispatches, encode) => {
    for (let first = 0; first < dispatches.length; first += QUERIED_DISPATCHES) {
      const some = dispatches.slice(first, first + QUERIED_DISPATCHES);
      await device.finish();
      const intervals = await measure(device, some.length, (pass, index) => encode(pass, first + index));
      for (const [index, dispatch] of some.entries()) see(dispatch, intervals[index]);
    }
  });
  try {
    return await work();
  } finally {
    timers.delete(device);
  }
}

/** How long one pass takes. With timestamp queries, that leaves out the submit and the wait for the answer. */
export async function timePass(device: Device, encode: (pass: GPUComputePassEncoder) => void): Promise<number> {
  await device.finish();
  const [{ ms }] = await measurerOf(device)(device, 1, encode);
  return ms;
}

function measurerOf(device: Device): typeof bySubmits {
  return clockOf(device) === "timestamps" ? byTimestamps : bySubmits;
}

/** With the settings that are on, as in "matmul (transposeB)". */
export function fullName({ name, settings = {} }: Kernel): string {
  const on = Object.keys(settings).filter((key) => settings[key] === true);
  return on.length > 0 ? `${name} (${on.join(", ")})` : name;
}

function submitOne(raw: GPUDevice, encode: Encode, index: number, options?: GPUComputePassDescriptor): void {
  const encoder = raw.createCommandEncoder();
  const pass = encoder.beginComputePass(options);
  encode(pass, index);
  pass.end();
  raw.queue.submit([encoder.finish()]);
}

async function bySubmits(device: Device, count: number, encode: Encode): Promise<Interval[]> {
  const intervals: Interval[] = [];
  for (let index = 0; index < count; index++) {
    const start = performance.now();
    await Promise.all([device.guard("while timing a kernel", (raw) => submitOne(raw, encode, index)), device.finish()]);
    intervals.push({ start, ms: performance.now() - start });
  }
  return intervals;
}

async function byTimestamps(device: Device, count: number, encode: Encode): Promise<Interval[]> {
  const submitted = performance.now();
  const { QUERY_RESOLVE, COPY_SRC, COPY_DST, MAP_READ } = GPUBufferUsage;
  const bytes = 2 * count * TIMESTAMP_BYTES;
  const { querySet, resolved, staging } = await device.guard("while timing the kernels", (raw) => {
    const querySet = raw.createQuerySet({ type: "timestamp", count: 2 * count });
    const resolved = device.createBuffer("timestamps", bytes, QUERY_RESOLVE | COPY_SRC);
    const staging = device.createBuffer("timestamps", bytes, MAP_READ | COPY_DST);
    for (let index = 0; index < count; index++) {
      const timestampWrites = { querySet, beginningOfPassWriteIndex: 2 * index, endOfPassWriteIndex: 2 * index + 1 };
      submitOne(raw, encode, index, { timestampWrites });
    }
    const encoder = raw.createCommandEncoder();
    encoder.resolveQuerySet(querySet, 0, 2 * count, resolved, 0);
    encoder.copyBufferToBuffer(resolved, 0, staging, 0, bytes);
    raw.queue.submit([encoder.finish()]);
    return { querySet, resolved, staging };
  });
  try {
    await device.wait(staging.mapAsync(GPUMapMode.READ));
    const nanoseconds = new BigInt64Array(staging.getMappedRange());
    // A GPU may reset its clock at any moment. That clock has a zero of its own, so the first dispatch is taken to
    // begin as it is submitted.
    const between = (from: number, to: number): number =>
      Math.max(0, Number(nanoseconds[to] - nanoseconds[from]) / 1e6);
    return Array.from({ length: count }, (_, i) => ({
      start: submitted + between(0, 2 * i),
      ms: between(2 * i, 2 * i + 1),
    }));
  } finally {
    querySet.destroy();
    for (const buffer of [resolved, staging]) device.destroyBuffer(buffer);
  }
}
