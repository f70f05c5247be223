// Kahneman-Tversky optimization (KTO; Ethayarajh et al., 2024) learns from thumbs up and down, and needs no pairs. A
// completion's reward is its log-ratio of policy to reference, as in DPO. It counts as a gain or a loss from a baseline,
// the KL divergence between the two models. That is estimated on the step's prompts with other rows' completions.

import { tensor } from "../../autograd/create.ts";
import type { Tensor } from "../../autograd/tensor.ts";
import type { Decoder } from "../../models/decoder.ts";
import { type Packed, paddedColumn } from "../../models/packing.ts";
import type { ShownImage } from "../../models/vision.ts";
import type { Task } from "../task.ts";
import type { DecoderSettings } from "./settings.ts";

export interface Labelled {
  readonly prompt: Uint32Array;
  readonly completion: Uint32Array;
  /** Whether the completion is desirable. */
  readonly label: boolean;
  readonly images?: readonly ShownImage[];
  /** Another row's completion. A row that is alone has none, and the baseline is then 0. */
  readonly mismatched?: Uint32Array;
  /** The reference model's log-probabilities of the completion and of the mismatched one. */
  readonly reference?: Float32Array;
}

/** `reference` and the two masks are [rows]. Padding is in neither mask. */
type Batch = { packed: Packed } & Record<"reference" | "desirable" | "undesirable" | "kl", Tensor>;
type Settings = DecoderSettings & Record<"beta" | "desirableWeight" | "undesirableWeight", number>;

export function ktoTask(settings: Settings): Task<Labelled, Decoder, Batch> {
  const { beta, desirableWeight, undesirableWeight, forward, hasImages } = settings;
  const batchOf =
    (answer: "completion" | "mismatched"): Task<Labelled, Decoder, Batch>["batch"] =>
    (device, rows, { model, batchSize, baseline = 0 }) => {
      const withAnswers = rows.map((row) => ({ ...row, answers: [row[answer] ?? []] }));
      const each = (value: (row: Labelled) => number): Tensor => paddedColumn(device, rows.map(value), batchSize);
      return {
        packed: model.pack(withAnswers, { answers: batchSize, hasImages }),
        reference: each(({ reference }) => reference?.[answer === "completion" ? 0 : 1] ?? 0),
        desirable: each(({ label }) => Number(label)),
        undesirable: each(({ label }) => Number(!label)),
        kl: tensor(device, [Math.max(0, baseline)], []),
      };
    };
  return {
    tokens: ({ prompt, completion }) => ({ total: prompt.length + completion.length, targets: completion.length }),
    batch: batchOf("completion"),
    baseline: {
      batch: batchOf("mismatched"),
      loss: (model, { packed, reference }) => model.answerLogProbs(packed, forward).sub(reference).sum(),
    },

    loss(model, { packed, reference, desirable, undesirable, kl }) {
      const logProbs = model.answerLogProbs(packed, forward);
      const rewards = logProbs.sub(reference).mul(beta);
      const gain = rewards.sub(kl.mul(beta));
      // The paper's 1 - sigmoid(x) is sigmoid(-x).
      const ifDesirable = gain.neg().sigmoid().mul(desirableWeight);
      const ifUndesirable = gain.sigmoid().mul(undesirableWeight);
      return {
        loss: ifDesirable.mul(desirable).add(ifUndesirable.mul(undesirable)).sum(),
        kl: desirable.add(undesirable).sum().mul(kl),
        share: desirable.sum(),
        "rewards/chosen": rewards.mul(desirable).sum(),
        "rewards/rejected": rewards.mul(undesirable).sum(),
        "logps/chosen": logProbs.mul(desirable).sum(),
        "logps/rejected": logProbs.mul(undesirable).sum(),
      };
    },

    // A label's metrics are means over its own rows, and are left out if it has none.
    report({ loss, kl, share, ...means }) {
      const metrics: Record<string, number> = { loss, kl };
      for (const [name, mean] of Object.entries(means)) {
        const own = name.endsWith("chosen") ? share : 1 - share;
        if (own > 0) metrics[name] = mean / own;
      }
      if (share > 0 && share < 1) metrics["rewards/margins"] = metrics["rewards/chosen"] - metrics["rewards/rejected"];
      return metrics;
    },
  };
}
