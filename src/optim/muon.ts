// Muon's update, matching PyTorch's, but in f32. A matrix's update is its momentum, orthogonalised: all singular values
// are brought near 1, so that no direction dominates.
//
// Muon updates only the hidden matrices. AdamW calls it, and handles clipping, skipped steps and every other weight.

import { uploaded } from "../autograd/create.ts";
import { addNode } from "../autograd/graph.ts";
import { map, reduce } from "../autograd/ops/broadcast.ts";
import { clear } from "../autograd/ops/effects.ts";
import { product } from "../autograd/ops/matmul.ts";
import { launch, type Tensor } from "../autograd/tensor.ts";
import { overlap } from "../gpu/storage.ts";
import { batchKernel, descentKernel, momentumKernel, polynomialKernel } from "../kernels/muon.ts";
import type { Bucket } from "./buckets.ts";

/** What multiplies the learning rate, by the matrix's shape: PyTorch's `adjust_lr_fn`. */
export const GAINS = {
  original: (rows: number, columns: number) => Math.sqrt(Math.max(1, rows / columns)),
  // This matches the RMS of AdamW's update, so one learning rate serves both.
  match_rms_adamw: (rows: number, columns: number) => 0.2 * Math.sqrt(Math.max(rows, columns)),
};

const NEWTON_SCHULZ_STEPS = 5;
/** One Newton-Schulz step turns each singular value s into a s + b s^3 + c s^5. */
const COEFFICIENTS = { a: 3.4445, b: -4.775, c: 2.0315 };
const MIN_NORM = 1e-7;
/** In elements. This is enough to keep a GPU busy, so a larger batch would only cost memory. */
const MAX_BATCH_SIZE = 2 ** 22;

export class Muon {
  /** Each of `matrices` is orthogonalised by itself. It may be a slice of a parameter, as Q, K and V are. */
  constructor(
    private readonly matrices: readonly Tensor[],
    private readonly momentum = 0.95,
    private readonly gainOf = GAINS.match_rms_adamw,
  ) {}

  takes({ region }: Tensor): boolean {
    return this.matrices.some((matrix) => overlap(matrix.region, region));
  }

  /** Updates a bucket of its matrices, unless AdamW's `state` says to skip the step, and zeroes its gradients. */
  update({ weights, gradients, means }: Bucket, state: Tensor, lr: Tensor, weightDecay: number): void {
    addNode(momentumKernel(means.size, this.momentum), [state], [gradients, means]);
    for (const matrices of inBatches(this.matrices.filter(({ region }) => overlap(region, weights.region)))) {
      const [{ shape, size }] = matrices;
      const batch = { count: matrices.length, size };
      const offsets = Uint32Array.from(matrices, ({ region }) => region.offset - weights.region.offset);
      const starts = uploaded(weights.device, offsets, [batch.count]);
      const updates = orthogonalise(launch(batchKernel(batch), [gradients, starts], [batch.count, ...shape]));
      const gain = this.gainOf(shape[0], shape[1]);
      addNode(descentKernel(batch, { gain, weightDecay }), [state, lr, starts, updates], [weights]);
    }
    clear(gradients);
  }
}

/** The Newton-Schulz iteration, on [count, rows, columns]. It works with the smaller of X X^T and X^T X. */
function orthogonalise(matrices: Tensor): Tensor {
  const [count, rows, columns] = matrices.shape;
  const isTall = rows > columns;
  const squares = reduce("sumOfSquares", matrices.view([count, rows * columns, 1]), 1);
  // No singular value exceeds the Frobenius norm, so dividing by it puts them all between 0 and 1.
  let x = map("normalise", "x / sqrt(max(squares, least))", { x: matrices, squares, least: MIN_NORM ** 2 });
  for (let round = 0; round < NEWTON_SCHULZ_STEPS; round++) {
    const gram = product(x, x, isTall ? "TN" : "NT");
    const polynomial = polynomialKernel(count, Math.min(rows, columns), COEFFICIENTS);
    const factor = launch(polynomial, [gram, product(gram, gram, "NN")], gram.shape);
    x = isTall ? product(x, factor, "NN") : product(factor, x, "NN");
  }
  return x;
}

/** Matrices of one shape share their dispatches. */
function inBatches(matrices: readonly Tensor[]): Tensor[][] {
  const batches: Tensor[][] = [];
  for (const matrix of matrices) {
    const batch = batches.findLast(([{ shape }]) => `${shape}` === `${matrix.shape}`);
    if (batch && (batch.length + 1) * matrix.size <= MAX_BATCH_SIZE) batch.push(matrix);
    else batches.push([matrix]);
  }
  return batches;
}
