// shadergrad: the programs that `runner pretrain` runs, tuned as it tunes them, on the workload's weights and batches.

import { openDevice } from "../../server-runner/library.ts";
import { Compiler } from "../../src/autograd/compile.ts";
import { product } from "../../src/autograd/ops/matmul.ts";
import { parameter } from "../../src/autograd/parameters.ts";
import type { Tensor } from "../../src/autograd/tensor.ts";
import { presetConfig } from "../../src/hf/presets.ts";
import { MemoryStore } from "../../src/io/memory-store.ts";
import { BUILT_IN_TEXT, resolveConfig } from "../../src/runs/config/config.ts";
import { makeTrainer } from "../../src/runs/setup.ts";
import { openText } from "../../src/runs/text/open.ts";
import { chooseVariants } from "../../src/tuning/cache.ts";
import { tune } from "../../src/tuning/tuner.ts";
import type { StartProducts } from "../product.ts";
import { ADAMW, type StartContender } from "../workload.ts";

export const start: StartContender = async (gpu, weights, { model, shape: { rows, length }, tuning }) => {
  const host = { store: new MemoryStore(), openDevice: () => openDevice({ gpu }) };
  const sizes = {
    vocab_size: model.vocabulary,
    hidden_size: model.width,
    intermediate_size: model.hidden,
    num_hidden_layers: model.layers,
    num_attention_heads: model.heads,
    num_key_value_heads: model.heads,
  };
  await host.store.write("config.json", JSON.stringify({ ...presetConfig("tiny"), ...sizes }));
  const config = resolveConfig({
    model: "config.json",
    trainData: [BUILT_IN_TEXT],
    seqLen: length,
    batchSize: rows,
    lr: ADAMW.lr,
    schedule: "constant",
    adamBeta1: ADAMW.beta1,
    adamBeta2: ADAMW.beta2,
    adamEps: ADAMW.epsilon,
    weightDecay: ADAMW.weightDecay,
    gradClip: 0,
    tune: tuning,
  });
  const trainer = makeTrainer(await openText(host, config), await host.openDevice());
  await chooseVariants(trainer, host, config);
  for (const { name, pieces } of trainer.model.trained) await pieces[0].write(weights.get(name) ?? []);

  let done = 0;
  return {
    async step({ inputs, targets }) {
      const windows = Array.from({ length: rows }, (_, row) =>
        Uint32Array.of(inputs[row * length], ...targets.subarray(row * length, (row + 1) * length)),
      );
      const microBatch = { rows: windows, keys: new Uint32Array(rows), isPadding: false };
      return (await trainer.metrics(await trainer.step(done++, [microBatch]))).loss;
    },
  };
};

export const startProducts: StartProducts = async (gpu, { size, a, b }) => {
  const device = await openDevice({ gpu });
  const [left, right] = [a, b].map((values) => parameter(device, values, [size, size]));
  let result: Tensor | undefined;
  return {
    async ways(form) {
      const compiler = new Compiler(() => product(left, right, form));
      const kernels = compiler.trace([]).nodes.map(({ kernel }) => kernel);
      await tune(device, kernels);
      const multiply = async (): Promise<void> => {
        result = await compiler.run([]);
      };
      return [multiply];
    },
    read: async () => (await result?.read()) ?? [],
  };
};
