// A task of your own: a small network tells three spirals apart, with an activation that is written in WGSL.
//
//   npx runner run examples/own-task.mjs --gpus 2

import { crossEntropy, defineOperation, nn, tensor } from "shadergrad";

const ARMS = 3;

/** The snake activation, x + sin(x)^2. Its slope is 1 + sin(2x). */
const snake = defineOperation({
  name: "snake",
  inputs: ["x"],
  wgsl: `
    fn element(i: u32) -> f32 {
      let wave = sin(x[i]);
      return x[i] + wave * wave;
    }`,
  backward: (dy, [x]) => [dy.mul(x.mul(2).sin().add(1))],
});

export class Classifier extends nn.Module {
  constructor(device) {
    super();
    this.hidden = [new nn.Linear(device, 2, 32), new nn.Linear(device, 32, 32)];
    this.head = new nn.Linear(device, 32, ARMS);
  }

  forward(points) {
    return this.head.forward(this.hidden.reduce((x, layer) => snake(layer.forward(x)), points));
  }
}

function spirals(count) {
  return Array.from({ length: count }, (_, i) => {
    const [arm, radius] = [i % ARMS, 0.3 + (3 * i) / count];
    const angle = 2 * radius + (2 * Math.PI * arm) / ARMS + 0.3 * Math.sin(i * i);
    return { point: [radius * Math.cos(angle), radius * Math.sin(angle)], arm };
  });
}

/** @type {import("shadergrad/node").TrainingTask} */
export default {
  settings: { maxSteps: 200, batchSize: 32, lr: 0.02, logEvery: 25, evalEvery: 100, tune: "off" },

  model: (device) => new Classifier(device),

  data: () => ({ train: spirals(1000), validation: spirals(250) }),

  batch(device, rows) {
    const points = rows.flatMap((row) => row.point);
    const arms = Uint32Array.from(rows, (row) => row.arm);
    return { points: tensor(device, points, [rows.length, 2]), arms: tensor(device, arms) };
  },

  // Both are sums over the rows. The run divides them by the rows of the whole step, on all GPUs.
  loss(model, { points, arms }) {
    const logits = model.forward(points);
    return {
      loss: crossEntropy(logits, arms, { reduction: "sum" }),
      accuracy: logits.argmax(-1).equal(arms).sum(),
    };
  },
};
