// shadergrad: the programs that `runner pretrain` runs, tuned as it tunes them, on the workload's weights and batches.

import { openDevice } from "../../server-runner/library.ts";
import { MemoryStore } from "../../src/formats/memory-store.ts";
import { BUILT_IN_TEXT, resolveConfig } from "../../src/trainers/config.ts";
import { openJob } from "../../src/trainers/job.ts";
import { Learner } from "../../src/trainers/learner.ts";
import { chooseVariants } from "../../src/trainers/tuning.ts";
import { ADAMW, type StartContender } from "../workload.ts";

export const start: StartContender = async (gpu, weights, { rows, length }) => {
  const config = resolveConfig({
    model: "tiny",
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
  });
  const host = { store: new MemoryStore(), openDevice: () => openDevice({ gpu }) };
  const learner = new Learner(await openJob(host, config), await host.openDevice());
  await chooseVariants(learner, host, undefined);
  for (const { name, pieces } of learner.model.trained) await pieces[0].write(weights.get(name) ?? []);

  let done = 0;
  return {
    async step({ inputs, targets }) {
      const windows = Array.from({ length: rows }, (_, row) =>
        Uint32Array.of(inputs[row * length], ...targets.subarray(row * length, (row + 1) * length)),
      );
      return (await learner.metrics(await learner.step(done++, windows))).loss;
    },
  };
};
