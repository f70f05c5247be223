// How an optimizer lays out its state. Parameters that lie side by side form a *span*, with flat buffers of the same
// layout for its gradients and moments. On one rank a whole model is two spans: its matrices and its vectors. On
// several, spans are cut into buckets, each of which travels and is spread by itself.
//
// Each ZeRO stage spreads one more thing over the ranks, which then update only their own share:
//   0  nothing. Gradients are all-reduced once a step.
//   1  the moments. Gradients are reduce-scattered once a step, and the new weights are all-gathered.
//   2  also the gradients, which are reduce-scattered in every micro-batch.
//   3  also the weights, which are all-gathered whenever they are used.

import { alignedSize, persistentZeros } from "../autograd/parameters.ts";
import type { Tensor } from "../autograd/tensor.ts";
import { shardOverRanks } from "../gpu/distributed/shards.ts";

export interface Span {
  readonly decays: boolean;
  readonly weights: Tensor;
  readonly gradients: Tensor;
  readonly means: Tensor;
  /** Absent for weights that are not AdamW's to update. */
  readonly squares?: Tensor;
}

/** More buckets overlap better, but each costs a wait for the GPU. From stage 2 on, their size is also memory. */
const BUCKETS_BY_STAGE = [8, 8, 32, 32];
const LARGEST_BUCKET = 2 ** 23;

/** A parameter that is larger than a bucket is one by itself. Those that keep `oneMoment` have spans of their own. */
export function spansOf(parameters: readonly Tensor[], oneMoment: (parameter: Tensor) => boolean): Span[] {
  const bucketSize = bucketFor(parameters);
  const runs: { first: Tensor; size: number }[] = [];
  const blocks = [...new Set(parameters.map(({ region }) => region.storage))];
  const placeOf = ({ region }: Tensor): number => blocks.indexOf(region.storage);
  for (const parameter of [...new Set(parameters)].sort(
    (a, b) => placeOf(a) - placeOf(b) || a.region.offset - b.region.offset,
  )) {
    const { storage, offset, size } = parameter.region;
    const run = runs.at(-1);
    const follows = run?.first.region.storage === storage && run.first.region.offset + run.size === offset;
    const joins = follows && run.size + size <= bucketSize && oneMoment(run.first) === oneMoment(parameter);
    if (joins) run.size += alignedSize(size);
    else runs.push({ first: parameter, size: alignedSize(size) });
  }
  return runs.map(({ first, size }) => {
    const flat = (): Tensor => persistentZeros(first.device, "the optimizer", [size]);
    const [weights, gradients] = [first.view([size]), flat()];
    const moments = oneMoment(first) ? [flat()] : [flat(), flat()];
    const byStage = [[], moments, [gradients], [weights]];
    for (const { region } of byStage.slice(0, first.device.sharing.zero + 1).flat()) shardOverRanks(region);
    return { weights, gradients, means: moments[0], squares: moments.at(1), decays: first.shape.length > 1 };
  });
}

function bucketFor(parameters: readonly Tensor[]): number {
  const { ranks, sharing } = parameters[0].device;
  if (ranks.size === 1) return Infinity;
  const total = parameters.reduce((sum, { size }) => sum + size, 0);
  return Math.min(LARGEST_BUCKET, total / BUCKETS_BY_STAGE[sharing.zero]);
}
