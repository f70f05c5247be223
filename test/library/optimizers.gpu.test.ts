import { expect, test } from "vitest";
import { AdamW, compile, Muon, type MuonOptions, parameter, tensor } from "../../src/index.ts";
import { expectClose } from "../support/check-op.ts";
import { fullDevice } from "../support/devices.ts";
import * as ref from "../support/reference.ts";

test("each group has its own rate and decay, or else the optimizer's, also after the step is compiled", async () => {
  const device = await fullDevice();
  const shapes = [[3, 5], [3, 5], [7], [7]];
  const starts = shapes.map((shape, seed) => ref.noise(ref.count(shape), seed));
  const weights = shapes.map((shape, i) => parameter(device, starts[i], shape));
  const groups = [
    { params: [weights[0], weights[2]] },
    { params: [] },
    { params: [weights[1], weights[3]], lr: 0.3, weightDecay: 0.5 },
  ];
  const optimizer = new AdamW(groups, { lr: 0.1, weightDecay: 0.2 });
  const step = compile(() =>
    optimizer.step(
      weights
        .map((w) => w.sum())
        .reduce((a, b) => a.add(b))
        .backward(),
    ),
  );
  const twins = [0.2, 0.5, 0, 0.5].map((weightDecay, i) => Array.from(starts[i], (w) => ref.adamW(w, { weightDecay })));
  async function expectStepAt(rates: number[]): Promise<void> {
    await step();
    for (const [i, w] of weights.entries())
      expectClose(
        await w.read(),
        twins[i].map((twin) => twin(1, rates[i % 2])),
      );
  }

  await expectStepAt([0.1, 0.3]);
  optimizer.lr = 0.05;
  await expectStepAt([0.05, 0.3]);
  optimizer.paramGroups[2].lr = 0.02;
  await expectStepAt([0.05, 0.02]);
  expect(optimizer.paramGroups.map(({ lr }) => lr)).toEqual([0.05, 0.05, 0.02]);
});

/** torch.optim.Muon for one matrix, in float64: the returned function takes a step and gives the new weights. */
function muon(start: ref.Array64, { lr = 1e-3, momentum = 0.95, weightDecay = 0.1, adjustLrFn }: MuonOptions) {
  const mix = (p: number, q: number) => ref.elementwise((a, b) => p * a + q * b);
  const [rows, columns] = start.shape;
  const gain = adjustLrFn ? 0.2 * Math.sqrt(Math.max(rows, columns)) : Math.sqrt(Math.max(1, rows / columns));
  let [weights, mean] = [start, ref.tabulate(start.shape, () => 0)];
  return (gradient: ref.Array64): ref.Array64 => {
    mean = mix(momentum, 1 - momentum)(mean, gradient);
    let x = mix(momentum, 1 - momentum)(mean, gradient);
    x = mix(1 / Math.hypot(...x.data), 0)(x, x);
    for (let i = 0; i < 5; i++) {
      const gram = ref.matmul(x, ref.transpose(x));
      x = mix(3.4445, 1)(x, ref.matmul(mix(-4.775, 2.0315)(gram, ref.matmul(gram, gram)), x));
    }
    weights = mix(1 - lr * weightDecay, -lr * gain)(weights, x);
    return weights;
  };
}

test.for<MuonOptions>([{ lr: 0.1 }, { lr: 0.1, momentum: 0.5, weightDecay: 0.3, adjustLrFn: "match_rms_adamw" }])(
  "Muon with %j and AdamW step on one loss, both from the weights before the step",
  async (options) => {
    const device = await fullDevice();
    const noise = (seed: number) => ({ shape: [7, 3], data: Float64Array.from(ref.noise(21, seed)) });
    let [a, b] = [noise(0), noise(1)];
    const [first, second] = [a, b].map(({ data, shape }) => parameter(device, data, shape));
    const optimizers = [new Muon([first], options), new AdamW([second], { lr: 0.1, eps: 1 })];
    const step = compile((x) => {
      const loss = first.mul(x).mul(second).sum();
      for (const optimizer of optimizers) optimizer.step(loss.backward());
    });
    const [stepA, twins] = [muon(a, options), Array.from(b.data, (w) => ref.adamW(w, { eps: 1 }))];
    for (const x of [noise(2), noise(3), noise(4)]) {
      await step(tensor(device, x.data, x.shape));
      [a, b] = [stepA(ref.mul(x, b)), { ...b, data: ref.mul(x, a).data.map((slope, i) => twins[i](slope, 0.1)) }];
      expectClose(await first.read(), a.data, "Muon's weights");
      expectClose(await second.read(), b.data, "AdamW's weights");
    }
  },
);
