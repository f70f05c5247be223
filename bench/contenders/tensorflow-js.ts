// The workload in TensorFlow.js, on its WebGPU back end. It has neither attention nor AdamW, so both are spelt out.

import * as tf from "@tensorflow/tfjs";
import { imitateBrowser, loadWeights, ropeTable } from "../peer-setup.ts";
import type { StartProducts } from "../product.ts";
import { ADAMW, type Batch, type StartContender } from "../workload.ts";

async function open(gpu: GPU): Promise<void> {
  imitateBrowser(gpu);
  await import("@tensorflow/tfjs-backend-webgpu");
  if (!(await tf.setBackend("webgpu"))) throw new Error("TensorFlow.js could not start its WebGPU back end.");
}

export const start: StartContender = async (gpu, weights, { model, shape: { rows, length } }) => {
  await open(gpu);

  const headWidth = model.width / model.heads;
  const parameters = loadWeights(weights, model, (values, shape) =>
    tf.tidy(() => tf.variable(tf.tensor(values, shape))),
  );
  const [cos, sin] = [Math.cos, Math.sin].map((wave) =>
    tf.tensor(ropeTable(model, length, wave), [length, headWidth / 2]),
  );
  const mask = tf.tensor(
    Float32Array.from({ length: length * length }, (_, index) => (index % length > index / length ? -1e9 : 0)),
    [length, length],
  );

  function rmsNorm(x: tf.Tensor, gain: tf.Tensor): tf.Tensor {
    return x.mul(x.square().mean(-1, true).add(model.normEpsilon).rsqrt()).mul(gain);
  }

  function rope(x: tf.Tensor): tf.Tensor {
    const [a, b] = tf.split(x, 2, 3);
    return tf.concat([a.mul(cos).sub(b.mul(sin)), b.mul(cos).add(a.mul(sin))], 3);
  }

  function block(input: tf.Tensor, weight: (name: string) => tf.Tensor): tf.Tensor {
    const x = rmsNorm(input, weight("input_layernorm"));
    const heads = (name: string): tf.Tensor =>
      x.matMul(weight(name)).reshape([rows, length, model.heads, headWidth]).transpose([0, 2, 1, 3]);
    const query = rope(heads("self_attn.q_proj")).mul(headWidth ** -0.5);
    const scores = query.matMul(rope(heads("self_attn.k_proj")), false, true);
    const attended = scores.add(mask).softmax().matMul(heads("self_attn.v_proj"));
    const merged = attended.transpose([0, 2, 1, 3]).reshape([rows * length, model.width]);
    const middle = input.add(merged.matMul(weight("self_attn.o_proj")));

    const y = rmsNorm(middle, weight("post_attention_layernorm"));
    const gate = y.matMul(weight("mlp.gate_proj"));
    const gated = gate.mul(gate.sigmoid()).mul(y.matMul(weight("mlp.up_proj")));
    return middle.add(gated.matMul(weight("mlp.down_proj")));
  }

  function meanLoss(inputs: tf.Tensor1D, targets: tf.Tensor1D): tf.Scalar {
    const embedding = parameters["model.embed_tokens.weight"];
    let x: tf.Tensor = tf.gather(embedding, inputs);
    for (let layer = 0; layer < model.layers; layer++) {
      x = block(x, (name) => parameters[`model.layers.${layer}.${name}.weight`]);
    }
    const logits = rmsNorm(x, parameters["model.norm.weight"]).matMul(embedding, false, true);
    return tf.losses.softmaxCrossEntropy(tf.oneHot(targets, model.vocabulary, 1, 0, "float32"), logits);
  }

  const variables = Object.values(parameters);
  const matrices = variables.filter(({ rank }) => rank === 2);
  const adam = tf.train.adam(ADAMW.lr, ADAMW.beta1, ADAMW.beta2, ADAMW.epsilon);

  return {
    async step(batch: Batch): Promise<number> {
      const loss = tf.tidy(() => {
        const [inputs, targets] = [batch.inputs, batch.targets].map((ids) => tf.tensor1d(ids, "int32"));
        const { value, grads } = tf.variableGrads(() => meanLoss(inputs, targets), variables);
        for (const matrix of matrices) matrix.assign(matrix.mul(1 - ADAMW.lr * ADAMW.weightDecay));
        adam.applyGradients(Object.entries(grads).map(([name, tensor]) => ({ name, tensor })));
        return value;
      });
      const [value] = await loss.data();
      loss.dispose();
      return value;
    },
  };
};

export const startProducts: StartProducts = async (gpu, { size, a, b }) => {
  await open(gpu);
  tf.env().set("WEBGPU_DEFERRED_SUBMIT_BATCH_SIZE", 1); // Otherwise a lone product is not submitted until it is read.
  const [left, right] = [a, b].map((values) => tf.tensor2d(values, [size, size]));
  let result: tf.Tensor | undefined;
  return {
    async ways(form) {
      const [turnA, turnB] = [form[0] === "T", form[1] === "T"];
      const inPlace = (): tf.Tensor => tf.matMul(left, right, turnA, turnB);
      const copied = (): tf.Tensor => tf.matMul(turnA ? left.transpose() : left, turnB ? right.transpose() : right);
      return (form === "NN" ? [inPlace] : [inPlace, copied]).map((multiply) => async () => {
        result?.dispose();
        result = tf.tidy(multiply);
      });
    },
    read: async () => (await result?.data()) ?? [],
  };
};
