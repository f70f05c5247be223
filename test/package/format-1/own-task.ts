// The task of the run in own-task/. It is frozen with that run.

import { crossEntropy, nn, type Tensor, tensor } from "../../../src/index.ts";
import type { TrainingTask } from "../../../src/runs/custom/definition.ts";

export const OWN_TASK: TrainingTask<number, nn.Linear, { x: Tensor; y: Tensor }> = {
  model: (device) => new nn.Linear(device, 2, 3),
  data: () => ({ train: [0, 1, 2, 3, 4, 5, 6] }),
  batch: (device, rows) => ({
    x: tensor(
      device,
      rows.flatMap((row) => [row / 4, 1 - row / 2]),
      [rows.length, 2],
    ),
    y: tensor(
      device,
      Uint32Array.from(rows, (row) => row % 3),
    ),
  }),
  loss: (model, { x, y }) => crossEntropy(model.forward(x).tanh(), y).mul(x.shape[0]),
};
