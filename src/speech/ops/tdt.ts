// The loss of a token-and-duration transducer, with its joint network. The joint has logits for every frame at every
// count of labels. They exist only a chunk at a time: forward keeps a few numbers of each, and backward computes the
// chunk again.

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
  /** Taken off each token's log-probability. */
  readonly sigma: number;
  /** u32 [clips]. A clip with a 1 gets the RNN-T loss of its tokens' logits instead, with no sigma. */
  readonly plain?: Tensor;
}

/**
 * -log of the probability of all the ways to write each clip's labels, where the logits are head(relu(heard +
 * predicted)): [clips, frames, width] and [clips, labels + 1, width] give [clips]. A clip that has no way gives 0 and no
 * gradient.
 */
export function tdtLoss(
  heard: Tensor,
  predicted: Tensor,
  head: JointHead,
  labels: Labels,
  options: TdtOptions,
): Tensor {
  checkJoint(heard, predicted, head, labels, options);
  const { device } = heard;
  const [clips, frames, width] = heard.shape;
  const positions = predicted.shape[1];
  const shape: TdtShape = { clips, frames, positions, durations: options.durations, sigma: options.sigma };
  const plain = options.plain ?? tensor(device, new Uint32Array(clips));

  // The chunks use a copy of the head with a multiple of four outputs, which matmul reads faster. So the head itself is
  // read once and gets one gradient, however many chunks a rank has, and spread weights travel in one order on all.
  const outputs = 4 * ceilDiv(head.bias.size, 4);
  const [weight, bias] = [head.weight, head.bias].map((x) =>
    launch(padKernel(around(x.shape, 0), 0, outputs), [x], x.shape.with(0, outputs)),
  );
  const total = clips * frames * positions;
  const most = Math.min(CHUNK, Math.floor(device.capabilities.bindingBytes / ELEMENT_BYTES / Math.max(width, outputs)));
  const tokens = head.bias.size - shape.durations.length;
  const chunks = Array.from({ length: ceilDiv(total, most) }, (_, index): JointChunk => {
    const firstCell = index * most;
    return { ...shape, width, tokens, outputs, firstCell, cells: Math.min(most, total - firstCell) };
  });
  function join(chunk: JointChunk): { hidden: Tensor; logits: Tensor } {
    const hidden = launch(jointHidden(chunk), [heard, predicted, labels.frames, labels.lengths], [chunk.cells, width]);
    return { hidden, logits: add(product(hidden, weight, "NT"), bias) };
  }

  const records = unwritten(device, [clips, frames, positions, recordWidth(shape)]);
  for (const chunk of chunks) addNode(jointRecords(chunk), [join(chunk).logits, labels.targets], [records]);
  const [losses, outcomes, lattice] = launchMany(
    tdtLattice(shape),
    [records, labels.frames, labels.lengths, plain],
    [[clips], [clips, OUTCOME_WIDTH], [clips, 2, frames, positions, SCORE_WIDTH]],
  );

  return record([heard, predicted, head.weight, head.bias], losses, (dy) => {
    const flows = launch(tdtBackward(shape), [records, outcomes, lattice, plain, dy], records.shape);
    const [dHeard, dPredicted] = [unwritten(device, heard.shape), unwritten(device, predicted.shape)];
    let dHead: Tensor[] = [];
    for (const chunk of chunks) {
      const { hidden, logits } = join(chunk);
      const dLogits = launch(jointRecordsBackward(chunk), [logits, labels.targets, flows], logits.shape);
      const dHidden = product(dLogits, weight, "NN");
      addNode(jointHiddenBackward(chunk, { length: positions, inner: 1 }), [hidden, dHidden], [dHeard]);
      addNode(jointHiddenBackward(chunk, { length: frames, inner: positions }), [hidden, dHidden], [dPredicted]);
      const parts = [product(dLogits, hidden, "TN"), sumTo(dLogits, bias.shape)];
      dHead = parts.map((part, at) => (dHead[at] ? add(dHead[at], part) : part));
    }
    const trimmed = [head.weight, head.bias].map(({ shape }, at) => map("slice", "x", { x: dHead[at].view(shape) }));
    return [dHeard, dPredicted, ...trimmed];
  });
}

function checkJoint(heard: Tensor, predicted: Tensor, head: JointHead, labels: Labels, options: TdtOptions): void {
  const { weight, bias } = head;
  const { durations, plain = labels.frames } = options;
  checkLabels("tdtLoss", heard, labels);
  checkDtype("tdtLoss", "f32", predicted, weight, bias);
  checkDtype("tdtLoss", "u32", plain);
  const [clips, , width] = heard.shape;
  const follows = sameShape(predicted.shape, [clips, labels.targets.shape[1] + 1, width]);
  const rule = "what is heard is [clips, frames, width], and what is predicted [clips, labels + 1, width]";
  checkShapes(follows, "tdtLoss", rule, heard, predicted);
  const fits =
    sameShape(weight.shape, [...bias.shape, width]) && durations.length > 0 && bias.size > durations.length + 1;
  checkShapes(fits, "tdtLoss", `the head is [pieces + 1 + ${durations.length} durations, ${width}]`, weight, bias);
  checkShapes(sameShape(plain.shape, [clips]), "tdtLoss", "plain is [clips]", plain);
}
