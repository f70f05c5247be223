// One layer of an LSTM. Only the recurrence must run step by step, with one matmul and one kernel per step. The caller
// projects the input, which like the recurrent weight's gradient is one matmul over all steps.

import { full } from "../../autograd/create.ts";
import { addNode } from "../../autograd/graph.ts";
import { map } from "../../autograd/ops/broadcast.ts";
import { checkDtype, checkShapes, checkWeight, sameShape, widthOf } from "../../autograd/ops/checks.ts";
import { product } from "../../autograd/ops/matmul.ts";
import { launch, record, type Tensor, unwritten, withRecording } from "../../autograd/tensor.ts";
import { lstmBackward, lstmForward, lstmHistory, TAPE_WIDTH } from "../kernels/lstm.ts";

/** Both are [clips, width]. */
export type LstmState = readonly [hidden: Tensor, cell: Tensor];

/**
 * `gates` is [clips, steps, 4 * width]: the input's projection plus both biases, in PyTorch's order. `recurrent` is
 * [4 * width, width]. It gives each step's hidden state, [clips, steps, width], and the last cell. No gradient passes
 * through that cell, or to `state`, which is zeros by default.
 */
export function lstm(gates: Tensor, recurrent: Tensor, state?: LstmState): { outputs: Tensor; cell: Tensor } {
  checkDtype("lstm", "f32", gates, ...(state ?? []));
  checkWeight("lstm", recurrent);
  const { device } = gates;
  const [[clips, steps], width] = [gates.shape, widthOf(recurrent)];
  const fits =
    sameShape(gates.shape, [clips, steps, 4 * width]) &&
    sameShape(recurrent.shape, [4 * width, width]) &&
    (state ?? []).every(({ shape }) => sameShape(shape, [clips, width]));
  const rule = "the gates are [clips, steps, 4 * width], the weight [4 * width, width] and a state [clips, width]";
  checkShapes(fits, "lstm", rule, gates, recurrent, ...(state ?? []));
  const shape = { clips, steps, width };
  const ofStep = (columns: number): Tensor => unwritten(device, [clips, columns]);
  const zeros = full(device, [clips, width], 0);
  // Under ZeRO-3, mixed precision would cast the weight anew for each step. A copy is cast once.
  const isCast = device.parallelism.zero === 3 && device.precision !== "f32" && recurrent.dtype === "f32";
  const weight = isCast ? map("copy", "x", { x: recurrent }) : recurrent;

  const outputs = unwritten(device, [clips, steps, width]);
  const tape = unwritten(device, [clips, steps, width, TAPE_WIDTH]);
  let [hidden, cell] = state ?? [zeros, zeros];
  for (let step = 0; step < steps; step++) {
    const inputs = [gates, withRecording(false, () => product(hidden, weight, "NT")), cell];
    [hidden, cell] = [ofStep(width), ofStep(width)];
    addNode(lstmForward(shape, step), inputs, [hidden, cell, outputs, tape]);
  }

  record([gates, recurrent], outputs, (dy) => {
    const dGates = unwritten(device, gates.shape);
    let [dHidden, dCell] = [zeros, zeros];
    for (let step = steps - 1; step >= 0; step--) {
      const [dRecurrent, dCellBefore] = [ofStep(4 * width), ofStep(width)];
      addNode(lstmBackward(shape, step), [tape, dy, dHidden, dCell], [dRecurrent, dCellBefore, dGates]);
      [dHidden, dCell] = [product(dRecurrent, weight, "NN"), dCellBefore];
    }
    const history = launch(lstmHistory(shape), [state?.[0] ?? zeros, outputs], [clips * steps, width]);
    return [dGates, product(dGates.view([clips * steps, 4 * width]), history, "TN")];
  });
  return { outputs, cell };
}
