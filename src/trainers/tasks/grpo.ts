// Group relative policy optimization (GRPO; Shao et al., 2024): learning from a reward. Each step samples a group of
// completions for each prompt, and makes those that scored above their group's mean likelier. That mean is the baseline
// for which PPO trains a value model, and the loss is PPO's clipped surrogate.

import { Compiler } from "../../autograd/compile.ts";
import { tensor } from "../../autograd/create.ts";
import { where } from "../../autograd/ops/where.ts";
import { type Tensor, withRecording } from "../../autograd/tensor.ts";
import type { Decoder } from "../../models/decoder.ts";
import { sampleGroups } from "../../models/generator.ts";
import { KvCache } from "../../models/kv-cache.ts";
import { type Packed, paddedColumn } from "../../models/packing.ts";
import { GREEDY } from "../../models/sampling.ts";
import type { ShownImage } from "../../models/vision.ts";
import type { Task } from "../task.ts";
import type { DecoderSettings } from "./settings.ts";

/** A prompt as its row has it: text, or a chat's messages. */
export type PromptText = string | readonly { readonly role: string; readonly content?: unknown }[];

export interface Prompt {
  readonly prompt: Uint32Array;
  readonly stopIds: readonly number[];
  /** For the reward: the row as its file has it, and `where` that is. */
  readonly source: {
    readonly prompt: PromptText;
    readonly row: Record<string, unknown>;
    readonly where: string;
    readonly answer?: string;
  };
  readonly images?: readonly ShownImage[];
  /** What the rollout adds. */
  readonly completions?: readonly Completion[];
}

export interface Completion {
  readonly ids: readonly number[];
  readonly text: string;
  readonly reward: number;
  readonly advantage: number;
  /** It reached the maximum length without a stop token. */
  readonly isTruncated: boolean;
  /** Its tokens' log-probabilities under the policy that sampled it. Needed only if that is updated more than once. */
  oldLogProbs?: readonly number[];
}

export interface GrpoSettings extends DecoderSettings {
  readonly numGenerations: number;
  readonly maxCompletionLength: number;
  readonly temperature: number;
  readonly numIterations: number;
  readonly beta: number;
  readonly epsilon: number;
  readonly epsilonHigh?: number;
  readonly lossType: "dapo" | "grpo" | "dr_grpo";
  readonly scaleRewards: "group" | "none";
  /** The model's own, beside a row's. */
  readonly stopIds: readonly number[];
  score(row: Prompt, ids: number[], isTruncated: boolean): Promise<{ text: string; reward: number }>;
  /** The frozen model that the KL term keeps the policy near. Default: the policy with its LoRA adapter off. */
  referenceOf?(policy: Decoder): Decoder;
}

/** `advantages` and `weights` are [completions], and `oldLogProbs` is [targets]. */
type Batch = {
  packed: Packed;
  advantages: Tensor;
  weights: Tensor;
  oldLogProbs: Tensor;
  /** Turns a sum over tokens into a row's share of the step's mean. */
  perToken: Tensor;
  statistics: Record<string, Tensor>;
};

const sum = (values: readonly number[]): number => values.reduce((total, value) => total + value, 0);
const mean = (values: readonly number[]): number => sum(values) / values.length;

/** With Bessel's correction, as torch.std has it. */
function standardDeviation(values: readonly number[]): number {
  const middle = mean(values);
  return Math.sqrt(sum(values.map((value) => (value - middle) ** 2)) / (values.length - 1));
}

/** How much better each reward is than its group's. */
export function advantagesOf(rewards: readonly number[], scale: GrpoSettings["scaleRewards"]): number[] {
  // The mean of equal rewards may round to another number.
  if (rewards.every((reward) => reward === rewards[0])) return rewards.map(() => 0);
  const divisor = scale === "group" ? standardDeviation(rewards) + 1e-4 : 1;
  return rewards.map((reward) => (reward - mean(rewards)) / divisor);
}

const hasSignal = (group: readonly Completion[]): boolean => group.some(({ advantage }) => advantage !== 0);

/** What is logged of each group, under TRL's names. */
const STATISTICS: Record<string, (group: readonly Completion[]) => number> = {
  reward: (group) => mean(group.map(({ reward }) => reward)),
  reward_std: (group) => standardDeviation(group.map(({ reward }) => reward)),
  frac_reward_zero_std: (group) => Number(!hasSignal(group)),
  "completions/mean_length": (group) => mean(group.map(({ ids }) => ids.length)),
  "completions/clipped_ratio": (group) => mean(group.map(({ isTruncated }) => Number(isTruncated))),
};

export function grpoTask(settings: GrpoSettings): Task<Prompt, Decoder, Batch> {
  const { numGenerations, maxCompletionLength, temperature, beta, epsilon, epsilonHigh = epsilon } = settings;
  const options = { checkpoint: settings.forward?.checkpoint, temperature };

  /** Memory is planned, on rows that have had no rollout, for completions of the greatest length. */
  function groupOf({ completions }: Prompt, length = maxCompletionLength): readonly Completion[] {
    const placeholder = { ids: Array(length).fill(0), text: "", reward: 0, advantage: 1, isTruncated: false };
    return completions ?? Array(numGenerations).fill(placeholder);
  }

  function pack(model: Decoder, rows: readonly Prompt[], groups: (readonly Completion[])[], batchSize: number): Packed {
    const withAnswers = rows.map((row, i) => ({ ...row, answers: groups[i].map(({ ids }) => ids) }));
    return model.pack(withAnswers, { answers: batchSize * numGenerations, hasImages: settings.hasImages });
  }

  async function addOldLogProbs(model: Decoder, rows: Prompt[], groups: Completion[][]): Promise<void> {
    const program = new Compiler((packed: Packed) => withRecording(false, () => model.logProbs(packed, options)));
    try {
      const values = [...(await (await program.run([pack(model, rows, groups, rows.length)])).read())];
      for (const completion of groups.flat()) completion.oldLogProbs = values.splice(0, completion.ids.length);
    } finally {
      program.dispose();
    }
  }

  return {
    iterations: settings.numIterations,

    tokens(row) {
      const targets = sum(groupOf(row).map(({ ids }) => ids.length));
      return { total: row.prompt.length + targets, targets };
    },

    rolloutBytes(model, rows) {
      const sizes = rows.flatMap((row) => groupOf(row).map(({ ids }, n) => ids.length + (n ? 0 : row.prompt.length)));
      const cache = new KvCache(model, sizes);
      cache.dispose();
      return cache.bytes;
    },

    async rollout(model, rows, keys) {
      const starts = rows.map(({ prompt, images, stopIds }, i) => ({
        prompt: [...prompt],
        images,
        seed: keys[i],
        stopIds: [...settings.stopIds, ...stopIds],
      }));
      // No top-k or top-p: the gradient assumes samples from the very distribution whose log-probabilities it takes.
      const sampling = { ...GREEDY, temperature, count: numGenerations, maxNewTokens: maxCompletionLength };
      const scoring = (await sampleGroups(model, starts, sampling)).map(async (samples, i) => {
        const truncated = samples.map((ids) => !starts[i].stopIds.includes(ids[ids.length - 1]));
        const scores = await Promise.all(samples.map((ids, n) => settings.score(rows[i], ids, truncated[n])));
        const advantages = advantagesOf(
          scores.map(({ reward }) => reward),
          settings.scaleRewards,
        );
        return samples.map(
          (ids, n): Completion => ({ ids, ...scores[n], advantage: advantages[n], isTruncated: truncated[n] }),
        );
      });
      const groups = await Promise.all(scoring);
      if (settings.numIterations > 1) await addOldLogProbs(model, rows, groups);
      return rows.map((row, i) => ({ ...row, completions: groups[i] }));
    },

    batch(device, rows, { model, batchSize, isPadding, targetsPerRow = 1 }) {
      const groupIn = (row: Prompt): readonly Completion[] => groupOf(row, isPadding ? 1 : undefined);
      // Without the KL term, a group whose rewards are all equal has no loss and no gradient, so it is not computed.
      const useful = rows.filter((row) => beta > 0 || hasSignal(groupIn(row)));
      const trained = useful.length > 0 ? useful : rows.slice(0, 1);
      const packed = pack(model, trained, trained.map(groupIn), batchSize);
      const completions = trained.flatMap(groupIn);
      const each = (value: (completion: Completion) => number): Tensor =>
        paddedColumn(device, completions.map(value), packed.lengths.size);
      const oldLogProbs = completions.flatMap((completion) => completion.oldLogProbs ?? []);
      // The three losses differ only in what a token's loss is divided by. The trainer then divides by the prompts.
      const divisorOf = ({ ids }: Completion): number =>
        ({ grpo: numGenerations * ids.length, dapo: targetsPerRow, dr_grpo: numGenerations * maxCompletionLength })[
          settings.lossType
        ];
      const statistics = Object.entries(STATISTICS).map(([name, of]) => [
        name,
        tensor(device, [sum(rows.map(groupIn).map(of))], []),
      ]);
      return {
        packed,
        advantages: each(({ advantage }) => advantage),
        weights: each((completion) => 1 / divisorOf(completion)),
        oldLogProbs: paddedColumn(device, oldLogProbs, packed.mask.size),
        perToken: tensor(device, [1 / targetsPerRow], []),
        statistics: Object.fromEntries(statistics),
      };
    },

    loss(model, { packed, advantages, weights, oldLogProbs, perToken, statistics }) {
      const { mask, answerOf } = packed;
      const logProbs = model.logProbs(packed, options);
      // In the first update the ratio is 1, and its gradient is that of the log-probability, as in REINFORCE.
      const ratio = logProbs.sub(settings.numIterations > 1 ? oldLogProbs : logProbs.detach()).exp();
      const advantage = advantages.gather(answerOf);
      // min(ratio * A, clip(ratio) * A): once a token has moved far enough in its advantage's direction, it gets no gradient.
      const [unclipped, clipped] = [ratio.mul(advantage), ratio.clamp(1 - epsilon, 1 + epsilonHigh).mul(advantage)];
      const isClipped = unclipped.greater(clipped);
      let losses = where(isClipped, clipped, unclipped).neg();
      const meanOf = (values: Tensor): Tensor => values.mul(mask).sum().mul(perToken);
      const metrics: Record<string, Tensor> = { ...statistics, "clip_ratio/region_mean": meanOf(isClipped) };
      if (beta > 0) {
        const frozen = settings.referenceOf?.(model) ?? model;
        const logRatio = frozen.withoutAdapter(() => frozen.logProbs(packed, options)).sub(logProbs);
        // Schulman's k3 estimate of the KL divergence. The ratio makes its gradient unbiased (DeepSeek-V3.2).
        const kl = logRatio.exp().sub(logRatio).sub(1).mul(ratio);
        losses = losses.add(kl.mul(beta));
        metrics.kl = meanOf(kl);
      }
      return { loss: losses.mul(weights.gather(answerOf)).mul(mask).sum(), ...metrics };
    },
  };
}
