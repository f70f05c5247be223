// Length bucketing: a program is compiled for one shape, so lengths are padded up to a few sizes.

export function roundUp(count: number, step: number): number {
  return Math.ceil(Math.max(1, count) / step) * step;
}

/** One of four sizes in each doubling, and a multiple of `step`, which is a power of two. */
export function bucketOf(count: number, step: number): number {
  return roundUp(count, Math.max(step, 2 ** Math.floor(Math.log2(count) - 2)));
}
