// Wall-clock benchmarking, from the first submit until the GPU has finished. A broken shader runs very fast, so nothing
// is timed until its result has been checked.

import { Compiler } from "../autograd/compile.ts";
import type { Tensor } from "../autograd/tensor.ts";
import { GpuError } from "../errors.ts";
import type { Device } from "../gpu/device.ts";
import type { Kernel } from "../gpu/kernel.ts";
import type { HostArray } from "../gpu/storage.ts";

/** A round repeats the work for at least this long, so that the wait at its end is negligible. */
const ROUND_MS = 100;

export interface Timing {
  /** The time budget for all rounds. */
  readonly ms: number;
  readonly signal?: AbortSignal;
  /** Autotunes these kernels. Without it, each uses its default variant. */
  tune?(kernels: Kernel[]): Promise<void>;
}

/** Milliseconds for one call of `work` in each round, fastest first. There is at least one round. */
export async function timeRounds(device: Device, work: () => Promise<unknown>, timing: Timing): Promise<number[]> {
  await device.finish();
  const deadline = performance.now() + timing.ms;
  const rounds: number[] = [];
  for (let calls = 1; rounds.length === 0 || performance.now() < deadline; ) {
    const start = performance.now();
    for (let call = 0; call < calls; call++) {
      timing.signal?.throwIfAborted();
      await work();
    }
    await device.finish();
    const elapsed = performance.now() - start;
    if (elapsed < ROUND_MS) calls *= 2;
    else rounds.push(elapsed / calls);
  }
  return rounds.sort((a, b) => a - b);
}

export function median(sorted: readonly number[]): number {
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

export function checkResult(isRight: boolean, what: string): void {
  if (!isRight) throw new GpuError(`The GPU gave a wrong result for ${what}, so it was not timed.`);
}

/** A computation to benchmark, and a check of its results. */
export interface Checked {
  readonly what: string;
  body(): Tensor[];
  isRight(results: HostArray[]): boolean;
}

/** Tunes, checks, and then times. The buffers that it allocates stay on the device, for the caller to destroy. */
export async function timeChecked(device: Device, checked: Checked, timing: Timing): Promise<number[]> {
  const compiler = new Compiler<[], Tensor[]>(checked.body);
  await timing.tune?.(compiler.kernels([]));
  const results: HostArray[] = [];
  for (const result of await compiler.run([])) results.push(await result.read());
  checkResult(checked.isRight(results), checked.what);
  return timeRounds(device, () => compiler.run([]), timing);
}

/** Runs `use` on a second `Device` of the same GPU, whose memory is counted separately and freed afterwards. */
export async function withSharedGpu<T>(device: Device, use: (lent: Device) => Promise<T>): Promise<T> {
  const lent = device.lend();
  try {
    return await use(lent);
  } finally {
    lent.destroy();
  }
}
