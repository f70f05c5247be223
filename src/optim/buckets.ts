// The layout of an optimizer's state. Adjacent parameters form a *bucket*, with flat buffers of the same layout for its
// gradients and moments. On one GPU a model has just two buckets: its matrices and its vectors. On several GPUs buckets
// are smaller, as in DDP, and each is communicated and sharded by itself.
//
// Each ZeRO stage shards one more thing across the ranks. From stage 1 on, a rank updates only its own shard.
//   0  nothing (DDP). Gradients are all-reduced once a step.
//   1  the moments. Gradients are reduce-scattered once a step, and the updated weights are all-gathered.
//   2  also the gradients, which are reduce-scattered in every micro-batch.
//   3  also the weights (FSDP), which are all-gathered whenever they are used.

import { alignedSize, persistentZeros } from "../autograd/parameters.ts";
import type { Tensor } from "../autograd/tensor.ts";
import { shardOverRanks } from "../gpu/distributed/shards.ts";

export interface Bucket {
  /** Whether weight decay applies. */
  readonly decays: boolean;
  readonly weights: Tensor;
  readonly gradients: Tensor;
  /** The first moment: PyTorch's `exp_avg`, or Muon's momentum. */
  readonly means: Tensor;
  /** The second moment: PyTorch's `exp_avg_sq`. Absent for the weights that Muon updates. */
  readonly squares?: Tensor;
}

/** More buckets overlap better with backward, but each costs a wait. From stage 2 on, smaller ones also save memory. */
const BUCKETS_BY_STAGE = [8, 8, 32, 32];
const MAX_BUCKET_SIZE = 2 ** 23;

/** A parameter is never split, and those that keep only `oneMoment` never share a bucket with the others. */
export function bucketsOf(parameters: readonly Tensor[], oneMoment: (parameter: Tensor) => boolean): Bucket[] {
  const maxSize = maxBucketSize(parameters);
  const runs: { first: Tensor; size: number }[] = [];
  const storages = [...new Set(parameters.map(({ region }) => region.storage))];
  const indexOf = ({ region }: Tensor): number => storages.indexOf(region.storage);
  const sorted = [...new Set(parameters)].sort((a, b) => indexOf(a) - indexOf(b) || a.region.offset - b.region.offset);
  for (const parameter of sorted) {
    const { storage, offset, size } = parameter.region;
    const run = runs.at(-1);
    const follows = run?.first.region.storage === storage && run.first.region.offset + run.size === offset;
    const joins = follows && run.size + size <= maxSize && oneMoment(run.first) === oneMoment(parameter);
    if (joins) run.size += alignedSize(size);
    else runs.push({ first: parameter, size: alignedSize(size) });
  }
  return runs.map(({ first, size }) => {
    const flat = (): Tensor => persistentZeros(first.device, "the optimizer", [size]);
    const [weights, gradients] = [first.view([size]), flat()];
    const moments = oneMoment(first) ? [flat()] : [flat(), flat()];
    const shardedAtStage = [[], moments, [gradients], [weights]];
    for (const { region } of shardedAtStage.slice(0, first.device.parallelism.zero + 1).flat()) shardOverRanks(region);
    return { weights, gradients, means: moments[0], squares: moments.at(1), decays: first.shape.length > 1 };
  });
}

function maxBucketSize(parameters: readonly Tensor[]): number {
  const { ranks, parallelism } = parameters[0].device;
  if (ranks.size === 1) return Infinity;
  const total = parameters.reduce((sum, { size }) => sum + size, 0);
  return Math.min(MAX_BUCKET_SIZE, total / BUCKETS_BY_STAGE[parallelism.zero]);
}
