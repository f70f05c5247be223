// A small task of a user's own with everything awkward in it: rows of different lengths and weights, a short last
// step, dropout, and weights that are tied, frozen or constant.

import { type Device, dropout, nn, parameter, type Tensor, tensor } from "../../src/index.ts";
import type { RunOptions } from "../../src/runs/built-in.ts";
import type { TrainingTask } from "../../src/runs/custom/definition.ts";
import { customTask } from "../../src/runs/custom/open.ts";

type Row = number[];
type Batch = { ids: Tensor; wanted: Tensor; keys?: Tensor };

export class Net extends nn.Module {
  readonly table: nn.Embedding;
  readonly layers: nn.Linear[];
  readonly again: nn.Linear;
  readonly fixed: { mix: Tensor; shift: Tensor; scale: Tensor };
  readonly gain: Tensor;

  constructor(device: Device, draw: (index: number) => number = Math.sin) {
    super();
    const drawn = (length: number): Float32Array => Float32Array.from({ length }, (_, i) => draw(i));
    this.table = new nn.Embedding(device, 7, 8);
    this.layers = [new nn.Linear(device, 8, 8), new nn.Linear(device, 8, 1)];
    this.again = this.layers[0];
    const [mix, shift] = [parameter(device, drawn(64), [8, 8]), parameter(device, drawn(8))];
    this.fixed = { mix: mix.detach(), shift: shift.detach(), scale: tensor(device, [0.5]) };
    this.gain = parameter(device, () => drawn(8), [8]);
  }

  forward(ids: Tensor, keys?: Tensor): Tensor {
    const { mix, shift, scale } = this.fixed;
    const x = this.layers[0].forward(this.table.forward(ids)).matmul(mix).add(shift).mul(scale).tanh();
    return this.layers[1].forward(this.again.forward(keys ? dropout(x, 0.2, keys) : x).mul(this.gain));
  }
}

export const rowsOf = (count: number, first = 0): Row[] =>
  Array.from({ length: count }, (_, row) => Array.from({ length: 1 + (row % 4) }, (_, i) => (first + row + 3 * i) % 7));

export const TASK: TrainingTask<Row, Net, Batch> = {
  settings: { maxSteps: 4, lr: 0.02, batchSize: 6, logEvery: 1, evalEvery: 2, tune: "off" },
  model: (device) => new Net(device),
  data: () => ({ train: rowsOf(13), validation: rowsOf(7, 2) }),
  weight: (row) => row.length,
  batch(device, rows, { keys }) {
    const ids = rows.flat();
    const ofIds = keys && rows.flatMap((row, at) => row.map((_, i) => keys[at] + i));
    return {
      ids: tensor(device, Uint32Array.from(ids)),
      wanted: tensor(device, ids.map(Math.cos), [ids.length, 1]),
      keys: ofIds && tensor(device, Uint32Array.from(ofIds)),
    };
  },
  loss(model, { ids, wanted, keys }) {
    const error = model.forward(ids, keys).sub(wanted);
    return { distance: error.abs().sum(), loss: error.mul(error).sum() };
  },
};

/** `change` may be wrong in any way. */
export function jobOf(
  change: Partial<typeof TASK> | Record<string, unknown> = {},
  options: RunOptions = {},
): RunOptions {
  return { task: customTask({ ...TASK, ...change }, "task.mjs"), out: "run", ...options };
}
