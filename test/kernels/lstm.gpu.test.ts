import { expect, test } from "vitest";
import { type Tensor, tensor } from "../../src/index.ts";
import { lstm } from "../../src/speech/ops/lstm.ts";
import { checkOp, expectClose } from "../support/check-op.ts";
import { baselineDevice } from "../support/devices.ts";
import * as ref from "../support/reference.ts";

const sigmoid = (x: number) => 1 / (1 + Math.exp(-x));

function reference(gates: ref.Array64, recurrent: ref.Array64, state?: Float32Array[]): ref.Array64 {
  const [[clips, steps], width] = [gates.shape, recurrent.shape[1]];
  const outputs: number[] = [];
  for (let clip = 0; clip < clips; clip++) {
    let [hidden, cell] = [0, 1].map((at) =>
      Array.from({ length: width }, (_, j) => state?.[at][clip * width + j] ?? 0),
    );
    for (let step = 0; step < steps; step++) {
      const x = (gate: number, j: number) =>
        hidden.reduce(
          (sum, h, k) => sum + h * ref.at(recurrent, [gate * width + j, k]),
          ref.at(gates, [clip, step, gate * width + j]),
        );
      cell = cell.map((c, j) => sigmoid(x(1, j)) * c + sigmoid(x(0, j)) * Math.tanh(x(2, j)));
      hidden = cell.map((c, j) => sigmoid(x(3, j)) * Math.tanh(c));
      outputs.push(...hidden);
    }
  }
  return { shape: [clips, steps, width], data: Float64Array.from(outputs) };
}

function checkLstm(name: string, [clips, steps, width]: number[], hasState = false, gain = 2): void {
  const state = hasState ? [7, 8].map((seed) => ref.noise(clips * width, seed)) : undefined;
  const stateOn = ({ device }: Tensor) => state?.map((x) => tensor(device, x, [clips, width])) as [Tensor, Tensor];
  checkOp(
    name,
    (gates, recurrent) => lstm(gates, recurrent, stateOn(gates)).outputs,
    (gates, recurrent) => reference(gates, recurrent, state),
    [{ shape: [clips, steps, 4 * width], values: (x) => gain * x }, [4 * width, width]],
    { only: "none" },
  );
}

checkLstm("lstm", [3, 5, 3]);
checkLstm("one step from a state", [2, 1, 3], true);
checkLstm("steps from a state", [3, 4, 7], true);
checkLstm("gates that would overflow exp", [2, 3, 3], false, 200);
checkLstm("many groups", [131, 2, 5]);

test("steps taken one at a time give what they do together", async () => {
  const device = await baselineDevice();
  const [gates, recurrent] = [
    [2, 3, 12],
    [12, 3],
  ].map((shape, at) => tensor(device, ref.noise(ref.count(shape), at), shape));
  let state: [Tensor, Tensor] | undefined;
  for (const step of [0, 1, 2]) {
    const { outputs, cell } = lstm(gates.slice(step, step + 1, 1), recurrent, state);
    state = [outputs.reshape([2, 3]), cell];
  }
  const { outputs, cell } = lstm(gates, recurrent);
  for (const [at, last] of [outputs.slice(2, 3, 1), cell].entries())
    expectClose((await state?.[at].read()) ?? [], await last.read());
  expect(() => lstm(gates, recurrent.transpose())).toThrow(/lstm: the gates are/);
});
