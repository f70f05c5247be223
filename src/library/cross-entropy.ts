// Cross-entropy on whole logits, as PyTorch has it. The decoder's own is chunked: see `autograd/ops/vocabulary.ts`.

import { checkArguments, checkChoice } from "../arguments.ts";
import { div, neg } from "../autograd/ops/arithmetic.ts";
import { map, toFloats } from "../autograd/ops/broadcast.ts";
import { checkDtype, checkShapes, sameShape } from "../autograd/ops/checks.ts";
import { logSoftmax, sum } from "../autograd/ops/reduce.ts";
import { gatherExcept, squeeze, unsqueeze } from "../autograd/ops/shape.ts";
import { where } from "../autograd/ops/where.ts";
import type { Tensor } from "../autograd/tensor.ts";
import { InputError } from "../errors.ts";

export interface CrossEntropyOptions {
  /** A target that adds nothing to the loss, and that the mean does not count. Default -100, in an `Int32Array`. */
  ignoreIndex?: number;
  /** Default "mean". With "none", the result has the targets' shape. */
  reduction?: "mean" | "sum" | "none";
}

/** -log softmax(logits)[target]. `logits` is [..., classes], and `targets` is [...] of u32. */
export function crossEntropy(logits: Tensor, targets: Tensor, options: CrossEntropyOptions = {}): Tensor {
  checkArguments("crossEntropy", arguments);
  const { ignoreIndex = -100, reduction = "mean" } = options;
  checkChoice("crossEntropy: reduction", reduction, ["mean", "sum", "none"]);
  if (ignoreIndex !== (ignoreIndex | 0)) throw new InputError("crossEntropy: ignoreIndex must be a 32-bit integer.");
  checkDtype("crossEntropy", "f32", logits);
  checkDtype("crossEntropy", "u32", targets);
  const fits = sameShape(logits.shape.slice(0, -1), targets.shape);
  checkShapes(fits, "crossEntropy", "logits are [..., classes] and targets are [...]", logits, targets);
  const logProbs = gatherExcept(logSoftmax(logits), unsqueeze(targets, -1), targets.shape.length, ignoreIndex);
  const isCounted = map("is counted", "f32(id != ignoreIndex)", { id: toFloats(targets), ignoreIndex });
  const losses = where(isCounted, neg(squeeze(logProbs, -1)), 0);
  if (reduction === "none") return losses;
  return reduction === "sum" ? sum(losses) : div(sum(losses), sum(isCounted));
}
