// A preference loss that is not built in: DPO-Positive (Pal et al., 2024). DPO widens the margin between two answers
// even by making both less likely, so this adds a penalty wherever the chosen one falls below the reference.
//
//   npx runner run examples/preference-loss.mjs --train-data pairs.jsonl --out runs/dpop

const BETA = 0.3;
const LAMBDA = 50;

/** From [chosen, rejected, chosen, rejected, ...] to the two sides. */
const sides = (answers) => [0, 1].map((side) => answers.reshape([-1, 2]).slice(side, side + 1, 1));

export default {
  model: "HuggingFaceTB/SmolLM2-135M-Instruct",
  data: "pairs",
  settings: { loraR: 8, lr: 1e-4, batchSize: 2, chat: true },

  batch(_device, pairs, { model }) {
    // Each prompt is computed once, for both of its answers.
    return model.pack(pairs.map(({ prompt, chosen, rejected }) => ({ prompt, answers: [chosen, rejected] })));
  },

  loss(model, batch) {
    const reference = model.withoutAdapter(() => model.answerLogProbs(batch));
    const [chosen, rejected] = sides(model.answerLogProbs(batch).sub(reference));
    const margin = chosen.sub(rejected);
    const penalty = chosen.neg().relu().mul(LAMBDA);
    // Sums over the batch. The run divides them by the pairs of the whole step, on all GPUs.
    return {
      loss: margin.sub(penalty).mul(BETA).logSigmoid().neg().sum(),
      "rewards/margins": margin.mul(BETA).sum(),
      "rewards/accuracies": chosen.greater(rejected).sum(),
    };
  },
};
