// Where the GPU's time goes. While work is profiled, programs hand their dispatches to a timer, which submits each on
// its own. They run once and in order, as ever, so the results do not change.
//
// With timestamp queries the GPU notes when each dispatch begins and ends. Browsers round those times to about 0.1 ms,
// which evens out over many repeats. Without them the host waits for each submit, and the wait counts too.

import type { Device } from "./device.ts";
import { assemble, type Kernel } from "./kernel.ts";
import type { Dispatch } from "./plan.ts";

/** Puts one of a program's dispatches into a pass. */
export type Encode = (pass: GPUComputePassEncoder, index: number) => void;
type Timer = (dispatches: readonly Dispatch[], encode: Encode) => Promise<void>;

/** Counts and times are for one go of the work. */
export interface KernelTime {
  readonly name: string;
  readonly dispatches: number;
  readonly ms: number;
  /** The WGSL of each form that it ran in. */
  readonly shaders: readonly string[];
}

export interface Profile {
  readonly clock: "timestamps" | "submits";
  readonly repeats: number;
  /** The slowest first. */
  readonly kernels: readonly KernelTime[];
}

/** A query set holds at most 4,096 timestamps. */
const QUERIED_DISPATCHES = 2048;
const TIMESTAMP_BYTES = 8;

const timers = new WeakMap<Device, Timer>();

export function timerOf(device: Device): Timer | undefined {
  return timers.get(device);
}

/**
 * Times what `work` runs on the device, and repeats it for as long as `again` says. Nothing else may use the device
 * meanwhile, and `work` must await each program before it starts the next.
 */
export async function profile(
  device: Device,
  work: () => Promise<unknown>,
  again: (repeats: number) => boolean = () => false,
): Promise<Profile> {
  const clock = device.raw.features.has("timestamp-query") ? "timestamps" : "submits";
  const totals = new Map<Dispatch, { runs: number; ms: number }>();
  timers.set(device, async (dispatches, encode) => {
    for (let first = 0; first < dispatches.length; first += QUERIED_DISPATCHES) {
      const some = dispatches.slice(first, first + QUERIED_DISPATCHES);
      const measure = clock === "timestamps" ? byTimestamps : bySubmits;
      const times = await measure(device, some.length, (pass, index) => encode(pass, first + index));
      for (const [index, dispatch] of some.entries()) {
        const { runs, ms } = totals.get(dispatch) ?? { runs: 0, ms: 0 };
        totals.set(dispatch, { runs: runs + 1, ms: ms + times[index] });
      }
    }
  });
  let repeats = 0;
  try {
    do await work();
    while (again(++repeats));
  } finally {
    timers.delete(device);
  }

  const sums = new Map<string, { runs: number; ms: number; shaders: Set<string> }>();
  for (const [{ launch }, { runs, ms }] of totals) {
    const name = fullName(launch.kernel);
    const sum = sums.get(name) ?? { runs: 0, ms: 0, shaders: new Set<string>() };
    const shaders = sum.shaders.add(assemble(launch).source);
    sums.set(name, { runs: sum.runs + runs, ms: sum.ms + ms, shaders });
  }
  const kernels = [...sums].map(([name, { runs, ms, shaders }]) => ({
    name,
    dispatches: runs / repeats,
    ms: ms / repeats,
    shaders: [...shaders],
  }));
  return { clock, repeats, kernels: kernels.sort((a, b) => b.ms - a.ms) };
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

async function bySubmits(device: Device, count: number, encode: Encode): Promise<number[]> {
  const times: number[] = [];
  await device.finish();
  for (let index = 0; index < count; index++) {
    const start = performance.now();
    await Promise.all([device.guard("while timing a kernel", (raw) => submitOne(raw, encode, index)), device.finish()]);
    times.push(performance.now() - start);
  }
  return times;
}

async function byTimestamps(device: Device, count: number, encode: Encode): Promise<number[]> {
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
    // A GPU may reset its clock at any moment.
    return Array.from({ length: count }, (_, i) =>
      Math.max(0, Number(nanoseconds[2 * i + 1] - nanoseconds[2 * i]) / 1e6),
    );
  } finally {
    querySet.destroy();
    for (const buffer of [resolved, staging]) device.destroyBuffer(buffer);
  }
}
