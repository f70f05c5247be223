// Times work by the host's clock, from the first submit until the GPU has finished. A shader that fails runs very fast,
// so nothing is timed before its result has been checked.

import { Compiler } from "../autograd/compile.ts";
import type { Tensor } from "../autograd/tensor.ts";
import { GpuError } from "../errors.ts";
import type { Device } from "../gpu/device.ts";
import type { Kernel } from "../gpu/kernel.ts";
import type { HostArray } from "../gpu/storage.ts";

/** A round repeats the work until it is this long, so that the one wait at its end does not count. */
const ROUND_MS = 100;

export interface Timing {
  /** Rounds go on for about this long. */
  readonly ms: number;
  readonly signal?: AbortSignal;
  /** Chooses the variants of these kernels. Default: each takes its first. */
  tune?(kernels: Kernel[]): Promise<void>;
}

/** Milliseconds for one go of `work` in each round, the fastest first. There is at least one. */
export async function timeRounds(
  device: Device,
  work: () => Promise<unknown>,
  { ms, signal }: Timing,
): Promise<number[]> {
  await device.finish();
  const deadline = performance.now() + ms;
  const rounds: number[] = [];
  for (let goes = 1; rounds.length === 0 || performance.now() < deadline; ) {
    const start = performance.now();
    for (let go = 0; go < goes; go++) {
      signal?.throwIfAborted();
      await work();
    }
    await device.finish();
    const elapsed = performance.now() - start;
    if (elapsed < ROUND_MS) goes *= 2;
    else rounds.push(elapsed / goes);
  }
  return rounds.sort((a, b) => a - b);
}

export function median(sorted: readonly number[]): number {
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

export function checkResult(isRight: boolean, what: string): void {
  if (!isRight) throw new GpuError(`The adapter gave a wrong result for ${what}, so it was not timed.`);
}

/** A function of tensors that stay on the GPU, and the way to tell that its results are right. */
export interface Checked {
  readonly what: string;
  body(): Tensor[];
  isRight(results: HostArray[]): boolean;
}

/** Tunes, checks, and then times. What it makes on the device stays there, for the caller to destroy. */
export async function timeChecked(device: Device, checked: Checked, timing: Timing): Promise<number[]> {
  const compiler = new Compiler<[], Tensor[]>(checked.body);
  await timing.tune?.(compiler.kernels([]));
  const results: HostArray[] = [];
  for (const result of await compiler.run([])) results.push(await result.read());
  checkResult(checked.isRight(results), checked.what);
  return timeRounds(device, () => compiler.run([]), timing);
}

/** Runs `use` on another device of the same GPU, whose buffers are counted apart and freed afterwards. */
export async function withLent<T>(device: Device, use: (lent: Device) => Promise<T>): Promise<T> {
  const lent = device.lend();
  try {
    return await use(lent);
  } finally {
    lent.destroy();
  }
}
