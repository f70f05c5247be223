// Direct preference optimization (DPO; Rafailov et al., 2023): make the chosen answer likelier than the rejected one, by
// more than the reference model does. The reference is the model as the run found it. Its log-probabilities never
// change, so they are precomputed and travel with the rows, and it needs no memory of its own.

import type { Tensor } from "../../autograd/tensor.ts";
import type { Decoder } from "../../models/decoder.ts";
import { column, type Packed } from "../../models/packing.ts";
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

/** `reference` and `lengths` are [pairs, 2]. `pairMask` is [pairs], with a 0 for the padding of a short batch. */
export type PairBatch = { packed: Packed; reference: Tensor; lengths: Tensor; pairMask: Tensor };

interface Settings extends DecoderSettings {
  readonly beta: number;
  /** TRL's names. */
  readonly lossType: "sigmoid" | "sigmoid_norm" | "robust" | "hinge" | "ipo";
  readonly labelSmoothing: number;
}

/** `margin` is how much more the policy than the reference prefers the chosen answer. `meanMargin` is that per token. */
function lossOf(margin: Tensor, meanMargin: Tensor, { beta, lossType, labelSmoothing }: Settings): Tensor {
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
  }
}

/** Each answer's log-probability: [pairs, 2]. There is no dropout, since noise in the policy would show as a reward. */
export function pairLogProbs(model: Decoder, { packed }: PairBatch, { forward = {} }: DecoderSettings): Tensor {
  return model.answerLogProbs(packed, forward).reshape([-1, 2]);
}

function sides(both: Tensor): [chosen: Tensor, rejected: Tensor] {
  return [both.slice(0, 1, 1).reshape([-1]), both.slice(1, 2, 1).reshape([-1])];
}

export function dpoTask(settings: Settings): Task<Pair, Decoder, PairBatch> {
  return {
    tokens({ prompt, chosen, rejected }) {
      const targets = chosen.length + rejected.length;
      return { total: prompt.length + targets, targets };
    },

    batch(device, pairs, { model, batchSize }) {
      const rows = pairs.map(({ prompt, chosen, rejected, images }) => ({
        prompt,
        answers: [chosen, rejected],
        images,
      }));
      const padded = Array.from({ length: batchSize }, (_, row): Pair | undefined => pairs[row]);
      const table = (values: number[]): Tensor => column(device, Float32Array.from(values)).reshape([batchSize, -1]);
      return {
        packed: model.pack(rows, { answers: 2 * batchSize, hasImages: settings.hasImages }),
        reference: table(padded.flatMap((pair) => [...(pair?.reference ?? [0, 0])])),
        lengths: table(padded.flatMap((pair) => [pair?.chosen.length ?? 1, pair?.rejected.length ?? 1])),
        pairMask: table(padded.map((pair) => (pair ? 1 : 0))).reshape([-1]),
      };
    },

    loss(model, batch) {
      const policy = pairLogProbs(model, batch, settings);
      const logRatios = policy.sub(batch.reference);
      const [chosen, rejected] = sides(logRatios);
      const [meanChosen, meanRejected] = sides(logRatios.div(batch.lengths));
      const margin = chosen.sub(rejected);
      const sum = (perPair: Tensor): Tensor => perPair.mul(batch.pairMask).sum();
      return {
        loss: sum(lossOf(margin, meanChosen.sub(meanRejected), settings)),
        "rewards/chosen": sum(chosen.mul(settings.beta)),
        "rewards/rejected": sum(rejected.mul(settings.beta)),
        "rewards/accuracies": sum(chosen.greater(rejected)),
        "rewards/margins": sum(margin.mul(settings.beta)),
        "logps/chosen": sum(sides(policy)[0]),
        "logps/rejected": sum(sides(policy)[1]),
      };
    },
  };
}
