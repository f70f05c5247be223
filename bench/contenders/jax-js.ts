// The workload in jax-js, with the whole step under one `jit`. Every use of an array consumes it, so an array that
// is needed again is passed as `.ref`.

import "core-js/actual/iterator/index.js"; // jax-js needs iterator helpers, which Node 20 lacks.
import type { Array as Tensor } from "@jax-js/jax";
import { imitateBrowser, loadWeights, ropeTable } from "../peer-setup.ts";
import type { StartProducts } from "../product.ts";
import { ADAMW, type Batch, type StartContender } from "../workload.ts";

type Named = Record<string, Tensor>;
type State = { parameters: Named; means: Named; variances: Named };

async function open(gpu: GPU): Promise<typeof import("@jax-js/jax")> {
  imitateBrowser(gpu);
  const jax = await import("@jax-js/jax");
  await jax.init("webgpu");
  jax.defaultDevice("webgpu");
  return jax;
}

export const start: StartContender = async (gpu, weights, { model, shape: { rows, length } }) => {
  const { numpy: np, nn, jit, valueAndGrad, tree, blockUntilReady } = await open(gpu);

  const tokens = rows * length;
  const headWidth = model.width / model.heads;
  const [cos, sin] = [Math.cos, Math.sin].map((wave) =>
    np.array(ropeTable(model, length, wave), { shape: [1, length, 1, headWidth / 2] }),
  );

  function rmsNorm(x: Tensor, gain: Tensor): Tensor {
    return x.ref.div(np.sqrt(np.square(x).mean(-1, { keepdims: true }).add(model.normEpsilon))).mul(gain);
  }

  function rope(x: Tensor): Tensor {
    const [a, b] = np.split(x, 2, -1);
    return np.concatenate([a.ref.mul(cos.ref).sub(b.ref.mul(sin.ref)), b.mul(cos.ref).add(a.mul(sin.ref))], -1);
  }

  function block(input: Tensor, weight: (name: string) => Tensor): Tensor {
    const heads = (x: Tensor, name: string) => np.dot(x, weight(name)).reshape([rows, length, model.heads, headWidth]);
    const x = rmsNorm(input.ref, weight("input_layernorm"));
    const query = rope(heads(x.ref, "self_attn.q_proj"));
    const key = rope(heads(x.ref, "self_attn.k_proj"));
    const attended = nn.dotProductAttention(query, key, heads(x, "self_attn.v_proj"), { isCausal: true });
    const middle = input.add(np.dot(attended.reshape([tokens, model.width]), weight("self_attn.o_proj")));

    const y = rmsNorm(middle.ref, weight("post_attention_layernorm"));
    const gated = nn.silu(np.dot(y.ref, weight("mlp.gate_proj"))).mul(np.dot(y, weight("mlp.up_proj")));
    return middle.add(np.dot(gated, weight("mlp.down_proj")));
  }

  function meanLoss(parameters: Named, inputs: Tensor, targets: Tensor): Tensor {
    const embedding = parameters["model.embed_tokens.weight"];
    let x = np.take(embedding.ref, inputs, 0);
    for (let layer = 0; layer < model.layers; layer++) {
      x = block(x, (name) => parameters[`model.layers.${layer}.${name}.weight`]);
    }
    const logits = np.dot(rmsNorm(x, parameters["model.norm.weight"]), embedding.transpose());
    // Cheaper than nn.oneHot, which makes a matrix of vocabulary x vocabulary.
    const isTarget = np.arange(model.vocabulary).equal(targets.reshape([tokens, 1]));
    return np.where(isTarget, nn.logSoftmax(logits, -1), 0).sum().div(-tokens);
  }

  function adamW({ parameters, means, variances }: State, gradients: Named, step: Tensor): State {
    const { lr, beta1, beta2, epsilon, weightDecay } = ADAMW;
    const meanCorrection = np.subtract(1, np.power(beta1, step.ref));
    const varianceCorrection = np.subtract(1, np.power(beta2, step));
    const next: State = { parameters: {}, means: {}, variances: {} };
    for (const [name, parameter] of Object.entries(parameters)) {
      const mean = means[name].mul(beta1).add(gradients[name].ref.mul(1 - beta1));
      const variance = variances[name].mul(beta2).add(np.square(gradients[name]).mul(1 - beta2));
      const scale = np.sqrt(variance.ref.div(varianceCorrection.ref)).add(epsilon);
      const decayed = parameter.ndim === 2 ? parameter.mul(1 - lr * weightDecay) : parameter;
      next.parameters[name] = decayed.sub(mean.ref.div(meanCorrection.ref).div(scale).mul(lr));
      next.means[name] = mean;
      next.variances[name] = variance;
    }
    tree.dispose([meanCorrection, varianceCorrection]);
    return next;
  }

  const train = jit((state: State, inputs: Tensor, targets: Tensor, step: Tensor): [Tensor, State] => {
    const [loss, gradients] = valueAndGrad(meanLoss)(tree.ref(state.parameters), inputs, targets);
    return [loss, adamW(state, gradients, step)];
  });

  const zeros = (): Named =>
    loadWeights(weights, model, (values, shape) => np.array(new Float32Array(values.length), { shape }));
  const parameters = loadWeights(weights, model, (values, shape) => np.array(values, { shape }));
  let state: State = { parameters, means: zeros(), variances: zeros() };
  let steps = 0;

  return {
    async step(batch: Batch): Promise<number> {
      const [inputs, targets] = [batch.inputs, batch.targets].map((ids) => np.array(ids, { dtype: np.int32 }));
      const [loss, next] = train(state, inputs, targets, np.array(Float32Array.of(++steps), { shape: [] }));
      state = next;
      await blockUntilReady(state); // Arrays are lazy: reading the loss alone would not run the update.
      return (await loss.data())[0];
    },
  };
};

export const startProducts: StartProducts = async (gpu, { size, a, b }) => {
  const { numpy: np, jit, blockUntilReady } = await open(gpu);
  const [left, right] = [a, b].map((values) => np.array(values, { shape: [size, size] }));
  let result: Tensor | undefined;
  return {
    async ways(form) {
      const turned = (turn: (x: Tensor) => Tensor) => (x: Tensor, y: Tensor) =>
        np.dot(form[0] === "T" ? turn(x) : x, form[1] === "T" ? turn(y) : y);
      const inPlace = jit(turned((x) => x.transpose()));
      // Outside `jit`, multiplying by 1 writes the transpose out.
      const copied = turned((x) => x.transpose().mul(1));
      return (form === "NN" ? [inPlace] : [inPlace, copied]).map((multiply) => async () => {
        result?.dispose();
        result = multiply(left.ref, right.ref);
        await blockUntilReady(result);
      });
    },
    read: async () => (await result?.ref.data()) ?? [],
  };
};
