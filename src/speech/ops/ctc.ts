// The CTC loss of a speech recogniser, and the labels that it shares with the transducer's loss.

import { checkDtype, checkShapes, sameShape } from "../../autograd/ops/checks.ts";
import { launch, launchMany, record, type Tensor } from "../../autograd/tensor.ts";
import { ctcBackward, ctcLattice, ctcNormalizers } from "../kernels/ctc.ts";
import { OUTCOME_WIDTH, SCORE_WIDTH } from "../kernels/lattice.ts";

/**
 * The transcripts of a batch of clips. All are u32. The blank is the id after the last piece, and is never a target.
 */
export interface Labels {
  /** [clips, labels], padded with any piece's id. */
  readonly targets: Tensor;
  /** [clips]: each clip's real frames. */
  readonly frames: Tensor;
  /** [clips]: each clip's real labels. */
  readonly lengths: Tensor;
}

/** `input` is what the labels belong to. */
export function checkLabels(operation: string, input: Tensor, { targets, frames, lengths }: Labels): void {
  checkDtype(operation, "f32", input);
  checkDtype(operation, "u32", targets, frames, lengths);
  const [clips] = input.shape;
  const fits =
    input.shape.length === 3 &&
    sameShape(targets.shape.slice(0, -1), [clips]) &&
    [frames, lengths].every(({ shape }) => sameShape(shape, [clips]));
  const rule = "the input is [clips, frames, width], the targets [clips, labels] and both counts [clips]";
  checkShapes(fits, operation, rule, input, targets, frames, lengths);
}

/**
 * The negative log-likelihood of each clip's labels, over all alignments: logits of [clips, frames, pieces + 1] give
 * [clips]. A clip with too few frames for its labels has no alignment, and gives 0 and no gradient.
 */
export function ctcLoss(logits: Tensor, labels: Labels): Tensor {
  checkLabels("ctcLoss", logits, labels);
  const { targets } = labels;
  const [clips, frames, classes] = logits.shape;
  const shape = { clips, frames, classes, labels: targets.shape[1] };
  const normalizers = launch(ctcNormalizers(shape), [logits], [clips, frames, 2]);
  const [losses, outcomes, lattice] = launchMany(
    ctcLattice(shape),
    [logits, normalizers, targets, labels.frames, labels.lengths],
    [[clips], [clips, OUTCOME_WIDTH], [clips, 2, frames, 2 * shape.labels + 1, SCORE_WIDTH]],
  );
  return record([logits], losses, (dy) => [
    launch(ctcBackward(shape), [logits, normalizers, targets, outcomes, lattice, dy], logits.shape),
  ]);
}
