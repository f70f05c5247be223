// Direct preference optimization (DPO; Rafailov et al., 2023): make the chosen answer likelier than the rejected one, by
// more than the reference model does. The reference's log-probabilities never change, so they are precomputed and travel
// with the rows, and it needs no memory of its own.
//
// SimPO (Meng et al., 2024) and ORPO (Hong et al., 2024) need no reference. They compare the answers' log-probabilities
// per token.

import { tensor } from "../../autograd/create.ts";
import type { Tensor } from "../../autograd/tensor.ts";
import type { Decoder } from "../../models/decoder.ts";
import { type Packed, paddedColumn } from "../../models/packing.ts";
import type { ShownImage } from "../../models/vision.ts";
import type { Task } from "../task.ts";
import type { DecoderSettings } from "./settings.ts";

export interface Pair {
  readonly prompt: Uint32Array;
  readonly chosen: Uint32Array;
  readonly rejected: Uint32Array;
  readonly images?: readonly ShownImage[];
  /** The reference model's log-probabilities of the chosen answer and of the rejected one. */
  readonly reference?: Float32Array;
}

/** `reference` is [answers]. `pairMask` is [pairs], with a 0 for the padding of a short batch. */
export type PairBatch = { packed: Packed; reference: Tensor; pairMask: Tensor };

interface DpoSettings extends DecoderSettings {
  readonly beta: number;
  /** TRL's names. ORPO is a task of its own, below. */
  readonly lossType: "sigmoid" | "sigmoid_norm" | "robust" | "hinge" | "ipo" | "simpo";
  readonly labelSmoothing: number;
  readonly simpoGamma: number;
}

/** `margin` is how much more the policy than the reference prefers the chosen answer. `meanMargin` is that per token. */
function lossOf(margin: Tensor, meanMargin: Tensor, settings: DpoSettings): Tensor {
  const { beta, lossType, labelSmoothing, simpoGamma } = settings;
  const logistic = (x: Tensor): Tensor => x.mul(beta).logSigmoid().neg();
  const smoothed = (x: Tensor, flippedWeight: number): Tensor =>
    logistic(x)
      .mul(1 - labelSmoothing)
      .add(logistic(x.neg()).mul(flippedWeight));
  switch (lossType) {
    case "sigmoid":
      return smoothed(margin, labelSmoothing);
    case "sigmoid_norm":
      return smoothed(meanMargin, labelSmoothing);
    case "robust":
      return smoothed(margin, -labelSmoothing).div(1 - 2 * labelSmoothing);
    case "hinge":
      return margin.mul(-beta).add(1).relu();
    case "ipo":
      return meanMargin.sub(1 / (2 * beta)).pow(2);
    case "simpo":
      return smoothed(meanMargin.sub(simpoGamma / beta), labelSmoothing);
  }
}

/** From a number for each answer, row after row, to a tensor of [rows] for each of a row's `count` answers. */
function byAnswer(values: Tensor, count = 2): Tensor[] {
  const table = values.reshape([-1, count]);
  return Array.from({ length: count }, (_, answer) => table.slice(answer, answer + 1, 1).reshape([-1]));
}

/** The loss with TRL's metrics, each summed over the pairs. An answer's reward is beta times its score. */
function sumsOverPairs(perPair: { loss: Tensor }, scores: Tensor[], logProbs: Tensor[], beta: number, mask: Tensor) {
  const [chosen, rejected] = scores;
  const all = {
    ...perPair,
    "rewards/chosen": chosen.mul(beta),
    "rewards/rejected": rejected.mul(beta),
    "rewards/accuracies": chosen.greater(rejected),
    "rewards/margins": chosen.sub(rejected).mul(beta),
    "logps/chosen": logProbs[0],
    "logps/rejected": logProbs[1],
  };
  return Object.fromEntries(Object.entries(all).map(([name, values]) => [name, values.mul(mask).sum()])) as typeof all;
}

/** There is no dropout, since noise in the policy would show as a reward. */
export function dpoTask(settings: DpoSettings): Task<Pair, Decoder, PairBatch> {
  const { beta, forward, hasImages } = settings;
  return {
    tokens({ prompt, chosen, rejected }) {
      const targets = chosen.length + rejected.length;
      return { total: prompt.length + targets, targets };
    },

    batch(device, pairs, { model, batchSize }) {
      const rows = pairs.map((pair) => ({ ...pair, answers: [pair.chosen, pair.rejected] }));
      const reference = pairs.flatMap(({ reference = [0, 0] }) => [...reference]);
      return {
        packed: model.pack(rows, { answers: 2 * batchSize, hasImages }),
        reference: paddedColumn(device, reference, 2 * batchSize),
        pairMask: paddedColumn(device, Array(pairs.length).fill(1), batchSize),
      };
    },

    loss(model, { packed, reference, pairMask }) {
      const policy = model.answerLogProbs(packed, forward);
      const isSimpo = settings.lossType === "simpo";
      const logRatios = isSimpo ? policy : policy.sub(reference);
      const [sums, means] = [byAnswer(logRatios), byAnswer(logRatios.div(packed.lengths))];
      const loss = lossOf(sums[0].sub(sums[1]), means[0].sub(means[1]), settings);
      return sumsOverPairs({ loss }, isSimpo ? means : sums, isSimpo ? means : byAnswer(policy), beta, pairMask);
    },
  };
}

/** `perToken` turns a sum over tokens into a pair's share of the step's mean. */
type OrpoBatch = { packed: Packed; pairMask: Tensor; perToken: Tensor };

/**
 * ORPO: SFT's loss on the chosen sequence, plus beta times a loss on the ratio of the answers' odds. As in TRL and the
 * authors' code, the SFT term covers the prompt too, except for the placeholders (`imageId`) of its images.
 */
export function orpoTask(
  { beta, forward, hasImages }: DecoderSettings & { beta: number },
  imageId?: number,
): Task<Pair, Decoder, OrpoBatch> {
  const targetsIn = (prompt: Uint32Array): Uint32Array => prompt.map((id, i) => Number(i > 0 && id !== imageId));
  /** log(p / (1 - p)). The floor keeps it finite for padding, and for an answer that is certain. */
  const logOdds = (logP: Tensor): Tensor => logP.sub(logP.exp().neg().add(1).maximum(1e-7).log());
  return {
    // The targets are those of the SFT term, which is their mean over the step.
    tokens: ({ prompt, chosen, rejected }) => ({
      total: 2 * prompt.length + chosen.length + rejected.length,
      targets: targetsIn(prompt).filter(Boolean).length + chosen.length,
    }),

    batch(device, pairs, { model, batchSize, targetsPerRow = 1 }) {
      const rows = pairs.flatMap(({ prompt, chosen, rejected, images }) => [
        { prompt, answers: [chosen, rejected], images },
        { ids: prompt, lossMask: targetsIn(prompt), images },
      ]);
      return {
        packed: model.pack(rows, { answers: 3 * batchSize, hasImages }),
        pairMask: paddedColumn(device, Array(pairs.length).fill(1), batchSize),
        perToken: tensor(device, [1 / targetsPerRow], []),
      };
    },

    loss(model, { packed, pairMask, perToken }) {
      const logProbs = model.answerLogProbs(packed, forward);
      const [chosen, , prompt] = byAnswer(logProbs, 3);
      const nll = prompt.add(chosen).mul(perToken).neg();
      const means = byAnswer(logProbs.div(packed.lengths), 3);
      const logOddsRatio = logOdds(means[0]).sub(logOdds(means[1]));
      const preference = logOddsRatio.logSigmoid();
      const terms = { nll_loss: nll, log_odds_ratio: preference, log_odds_chosen: logOddsRatio };
      return sumsOverPairs({ loss: nll.sub(preference.mul(beta)), ...terms }, means, means, beta, pairMask);
    },
  };
}
