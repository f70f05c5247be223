// Times compute passes on the GPU.
//
// With timestamp queries, WebGPU's counterpart of CUDA events, the GPU records when each dispatch begins and ends.
// Browsers round those times to about 0.1 ms, which averages out. Without them the host waits for each submit, and the
// times include that wait.

import type { Device } from "../gpu/device.ts";
import type { Program } from "../gpu/program.ts";

type Encode<T> = (pass: GPUComputePassEncoder, item: T) => void;

/** When a dispatch ran, in milliseconds on the clock of `performance.now()`. */
export interface Interval {
  readonly start: number;
  readonly ms: number;
}

export type Clock = "timestamps" | "submits";

const TIMESTAMP_BYTES = 8;

export function clockOf(device: Device): Clock {
  return device.raw.features.has("timestamp-query") ? "timestamps" : "submits";
}

/** Milliseconds for one run, averaged over `repeats` runs in one pass. The program must have no collectives. */
export async function timeProgram(program: Program, repeats: number): Promise<number> {
  const { device, plan } = program;
  const pipelines = await program.prepare();
  const encode = await device.guard("while timing a kernel", () => program.begin(pipelines));
  const slices = plan.dispatches.map((dispatch, index) => ({ ...dispatch, index }));
  const [{ ms }] = await timePasses(device, [slices], (pass) => {
    for (let done = 0; done < repeats; done++) encode(pass, slices);
  });
  return ms / repeats;
}

/** Runs one pass for each item. */
export async function timePasses<T>(device: Device, items: readonly T[], encode: Encode<T>): Promise<Interval[]> {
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
