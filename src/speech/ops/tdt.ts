// The loss of a token-and-duration transducer (TDT), fused with its joint network. The joint has logits for every pair
// of a frame and a label position, so they exist only a chunk at a time: forward keeps a few numbers per pair, and
// backward recomputes the chunk.

import { tensor } from "../../autograd/create.ts";
import { addNode } from "../../autograd/graph.ts";
import { add } from "../../autograd/ops/arithmetic.ts";
import { map, sumTo } from "../../autograd/ops/broadcast.ts";
import { around, checkDtype, checkShapes, sameShape } from "../../autograd/ops/checks.ts";
import { product } from "../../autograd/ops/matmul.ts";
import { launch, launchMany, record, type Tensor, unwritten } from "../../autograd/tensor.ts";
import { ELEMENT_BYTES } from "../../gpu/storage.ts";
import { padKernel } from "../../kernels/axis.ts";
import { ceilDiv } from "../../kernels/wgsl/template.ts";
import {
  type JointChunk,
  jointHidden,
  jointHiddenBackward,
  jointRecords,
  jointRecordsBackward,
} from "../kernels/joint.ts";
import { OUTCOME_WIDTH, SCORE_WIDTH } from "../kernels/lattice.ts";
import { recordWidth, type TdtShape, tdtBackward, tdtLattice } from "../kernels/tdt.ts";
import { checkLabels, type Labels } from "./ctc.ts";

/** The joint holds the rows of at most this many cells at a time. */
const CHUNK = 8192;

/** Its outputs are the pieces, the blank, and the durations. */
export interface JointHead {
  readonly weight: Tensor;
  readonly bias: Tensor;
}

export interface TdtOptions {
  /** How many frames a token may last. */
  readonly durations: readonly number[];
  /** TDT's logit under-normalization: it is subtracted from each token's log-probability. */
  readonly sigma: number;
  /** u32 [clips]. A clip with a 1 gets the RNN-T loss of its tokens' logits instead, with no sigma. */
  readonly plain?: Tensor;
  /** Applies dropout to the joint's hidden layer. It must give a chunk the same mask each time. */
  drop?(hidden: Tensor, chunk: number): Tensor;
}

/**
 * The negative log-likelihood of each clip's labels, over all alignments. The logits are head(relu(encoded +
 * predicted)), from the encoder's [clips, frames, width] and the prediction network's [clips, labels + 1, width]. The
 * result is [clips]. A clip with no alignment gives 0 and no gradient.
 */
export function tdtLoss(
  encoded: Tensor,
  predicted: Tensor,
  head: JointHead,
  labels: Labels,
  options: TdtOptions,
): Tensor {
  checkJoint(encoded, predicted, head, labels, options);
  const { device } = encoded;
  const [clips, frames, width] = encoded.shape;
  const positions = predicted.shape[1];
  const shape: TdtShape = { clips, frames, positions, durations: options.durations, sigma: options.sigma };
  const plain = options.plain ?? tensor(device, new Uint32Array(clips));

  // The chunks use a copy of the head that is padded to a multiple of four outputs, which matmul reads faster. The head
  // itself is then read once and gets one gradient, however many chunks a rank has, so with sharded weights all ranks
  // make the same collective calls.
  const outputs = 4 * ceilDiv(head.bias.size, 4);
  const [weight, bias] = [head.weight, head.bias].map((x) =>
    launch(padKernel(around(x.shape, 0), 0, outputs), [x], x.shape.with(0, outputs)),
  );
  const total = clips * frames * positions;
  const cellsPerBinding = Math.floor(device.capabilities.bindingBytes / ELEMENT_BYTES / Math.max(width, outputs));
  const cellsPerChunk = Math.min(CHUNK, cellsPerBinding);
  const tokens = head.bias.size - shape.durations.length;
  const chunks = Array.from({ length: ceilDiv(total, cellsPerChunk) }, (_, index): JointChunk => {
    const firstCell = index * cellsPerChunk;
    return { ...shape, width, tokens, outputs, firstCell, cells: Math.min(cellsPerChunk, total - firstCell) };
  });
  const drop = (x: Tensor, { firstCell }: JointChunk): Tensor => options.drop?.(x, firstCell / cellsPerChunk) ?? x;
  function joint(chunk: JointChunk): { hidden: Tensor; logits: Tensor } {
    const activated = launch(
      jointHidden(chunk),
      [encoded, predicted, labels.frames, labels.lengths],
      [chunk.cells, width],
    );
    const hidden = drop(activated, chunk);
    return { hidden, logits: add(product(hidden, weight, "NT"), bias) };
  }

  const records = unwritten(device, [clips, frames, positions, recordWidth(shape)]);
  for (const chunk of chunks) addNode(jointRecords(chunk), [joint(chunk).logits, labels.targets], [records]);
  const [losses, outcomes, lattice] = launchMany(
    tdtLattice(shape),
    [records, labels.frames, labels.lengths, plain],
    [[clips], [clips, OUTCOME_WIDTH], [clips, 2, frames, positions, SCORE_WIDTH]],
  );

  return record([encoded, predicted, head.weight, head.bias], losses, (dy) => {
    const flows = launch(tdtBackward(shape), [records, outcomes, lattice, plain, dy], records.shape);
    const [dEncoded, dPredicted] = [unwritten(device, encoded.shape), unwritten(device, predicted.shape)];
    let dHead: Tensor[] = [];
    for (const chunk of chunks) {
      const { hidden, logits } = joint(chunk);
      const dLogits = launch(jointRecordsBackward(chunk), [logits, labels.targets, flows], logits.shape);
      const dHidden = drop(product(dLogits, weight, "NN"), chunk);
      addNode(jointHiddenBackward(chunk, { length: positions, inner: 1 }), [hidden, dHidden], [dEncoded]);
      addNode(jointHiddenBackward(chunk, { length: frames, inner: positions }), [hidden, dHidden], [dPredicted]);
      const parts = [product(dLogits, hidden, "TN"), sumTo(dLogits, bias.shape)];
      dHead = parts.map((part, at) => (dHead[at] ? add(dHead[at], part) : part));
    }
    const trimmed = [head.weight, head.bias].map(({ shape }, at) => map("slice", "x", { x: dHead[at].view(shape) }));
    return [dEncoded, dPredicted, ...trimmed];
  });
}

function checkJoint(encoded: Tensor, predicted: Tensor, head: JointHead, labels: Labels, options: TdtOptions): void {
  const { weight, bias } = head;
  const { durations, plain = labels.frames } = options;
  checkLabels("tdtLoss", encoded, labels);
  checkDtype("tdtLoss", "f32", predicted, weight, bias);
  checkDtype("tdtLoss", "u32", plain);
  const [clips, , width] = encoded.shape;
  const follows = sameShape(predicted.shape, [clips, labels.targets.shape[1] + 1, width]);
  const rule =
    "the encoder's output is [clips, frames, width], and the prediction network's [clips, labels + 1, width]";
  checkShapes(follows, "tdtLoss", rule, encoded, predicted);
  const fits =
    sameShape(weight.shape, [...bias.shape, width]) && durations.length > 0 && bias.size > durations.length + 1;
  checkShapes(fits, "tdtLoss", `the head is [pieces + 1 + ${durations.length} durations, ${width}]`, weight, bias);
  checkShapes(sameShape(plain.shape, [clips]), "tdtLoss", "plain is [clips]", plain);
}
