// Five steps of SFT, DPO, KTO, SimPO and ORPO against TRL's own trainers, from the same weights and rows.

import { expect, test } from "vitest";
import type { TrainOptions } from "../../src/runs/config/config.ts";
import { runOn } from "../runs/fixtures.ts";
import { oracle } from "./oracle.ts";
import { expectClose, host, IDS, newPath, ourLogits, tinyModel } from "./tiny-models.ts";

type Metrics = Record<string, number>;

const ask = oracle("trl_oracle.py");

/** A prompt, a better answer and a worse one. They make two steps, so five steps see each again. */
const TEXTS = [
  ["the sea is", "blue", "green in the sun"],
  ["Name a colour.", "the grass is green", "no"],
  ["2 + 2?", "4", "5"],
  ["is the grass blue in the sun and the sea green?", "no", "the sea is"],
  ["Ce e ăla?", "un câine", "un cal"],
  ["the sun", "is in the sea and the grass", "is green"],
  ["Hi", "Hello", "Go away"],
  ["blue and green and", "the sun", "the grass and the sea"],
];

const user = (content: string) => ({ role: "user", content });
const assistant = (content: string) => ({ role: "assistant", content });

const LAYOUTS: Record<string, (texts: string[], row: number) => object> = {
  text: ([prompt, answer]) => ({ text: `${prompt} ${answer}` }),
  completions: ([prompt, answer]) => ({ prompt, completion: ` ${answer}` }),
  "chat completions": ([prompt, answer]) => ({ prompt: [user(prompt)], completion: [assistant(answer)] }),
  messages: ([prompt, first, second]) => ({ messages: [user(prompt), assistant(first), user("?"), assistant(second)] }),
  labels: (texts, row) => ({ ...LAYOUTS.completions(texts, row), label: row % 3 !== 1 }),
  "chat labels": (texts, row) => ({ ...LAYOUTS["chat completions"](texts, row), label: row % 3 !== 1 }),
  pairs: ([prompt, good, bad]) => ({ prompt, chosen: ` ${good}`, rejected: ` ${bad}` }),
  "chat pairs": ([prompt, good, bad]) => ({
    prompt: [user(prompt)],
    chosen: [assistant(good)],
    rejected: [assistant(bad)],
  }),
  "implicit chat pairs": ([prompt, good, bad]) => ({
    chosen: [user(prompt), assistant(good)],
    rejected: [user(prompt), assistant(bad)],
  }),
};

/** A "trained adapter" starts with B not zero, and is then DPO's reference too. */
type Tuning = "all weights" | "a fresh adapter" | "a trained adapter";

const REWARDS = ["rewards/chosen", "rewards/rejected", "rewards/margins"];
const LOGPS = ["logps/chosen", "logps/rejected"];
const ON_PAIRS = { values: [...REWARDS, "rewards/accuracies"], large: LOGPS };
const COMPARED: Record<string, { values: string[]; large: string[] }> = {
  sft: { values: [], large: [] },
  dpo: ON_PAIRS,
  simpo: ON_PAIRS,
  orpo: { ...ON_PAIRS, values: [...ON_PAIRS.values, "nll_loss", "log_odds_ratio", "log_odds_chosen"] },
  kto: { values: [...REWARDS, "kl"], large: LOGPS },
};

/** Trains here and in TRL, compares everything that both report, and gives our losses. */
async function follow(family: string, layout: string, tuning: Tuning, given: TrainOptions): Promise<number[]> {
  const model = await tinyModel(ask, family);
  const adapter = tuning === "all weights" ? undefined : newPath();
  const lora = { r: 4, lora_alpha: 8, target_modules: "all-linear" };
  if (adapter) await ask("write_adapter", adapter, model, lora, tuning === "a trained adapter");
  const rows = TEXTS.map(LAYOUTS[layout]);
  const options: TrainOptions = {
    ...{ model, adapter, trainData: rows, valData: rows.slice(1, 7), shuffle: false },
    ...{ batchSize: 2, gradAccum: 2, evalBatchSize: 4, maxSteps: 5, logEvery: 1, tune: "off" },
    ...{ lr: adapter ? 4e-3 : 1e-3, schedule: "linear", weightDecay: 0.1 },
    // Adam divides a gradient by its own size. With the usual 1e-8, it would magnify the rounding of one near zero.
    adamEps: 1e-6,
    ...given,
  };
  const theirs = await ask<{ steps: Metrics[]; evaluation: Metrics; logits: number[] }>("train", options, IDS);
  const { column, end } = await runOn(host, { ...options, out: newPath() });

  const kind = ["simpo", "orpo"].find((name) => name === given.lossType) ?? (given.task as string);
  const { values, large } = COMPARED[kind];
  const columnOf = (name: string): number[] => theirs.steps.map((step) => step[name]);
  const evaluated = (name: string) => [end.metrics, theirs.evaluation].map((all) => all?.[`eval_${name}`] as number);
  for (const name of ["loss", ...values]) {
    const [ours, expected] = evaluated(name);
    expectClose(`${kind}: ${name}`, [...column(name), ours], [...columnOf(name), expected]);
  }
  // These are in the tens or hundreds, where 1e-4 is a few steps of an f32, so they are compared as ratios.
  for (const name of ["grad_norm", ...large]) {
    const ratios = column(name).map((value, step) => (Math.abs(value) + 1) / (Math.abs(columnOf(name)[step]) + 1));
    expectClose(`${name}, as a ratio`, ratios, [1, 1, 1, 1, 1]);
  }
  expectClose("logits after training", await ourLogits(end.model as string), theirs.logits);
  // Steps 1 and 5 have the same rows.
  expect(column("loss")[4]).toBeLessThan(column("loss")[0] - 0.02);
  if (kind === "kto") expect(Math.max(...column("kl")), "the baseline is in play").toBeGreaterThan(0.01);
  return column("loss");
}

test.each<[string, string, Tuning]>([
  ["llama", "text", "all weights"],
  ["llama", "completions", "all weights"],
  ["llama", "chat completions", "all weights"],
  ["gemma3", "messages", "all weights"],
  ["llama", "completions", "a fresh adapter"],
  ["llama", "messages", "a trained adapter"],
  ["gpt2", "chat completions", "a trained adapter"],
])("SFT of %s on %s with %s follows TRL", async (family, layout, tuning) => {
  expect(await follow(family, layout, tuning, { task: "sft" })).toHaveLength(5);
});

const BETA = 0.25;
const FIRST_LOSS = { sigmoid: Math.LN2, sigmoid_norm: Math.LN2, robust: Math.LN2, hinge: 1, ipo: (2 * BETA) ** -2 };

test.each<[keyof typeof FIRST_LOSS, string, string, Tuning]>([
  ["sigmoid", "llama", "pairs", "all weights"],
  ["sigmoid", "llama", "chat pairs", "a fresh adapter"],
  ["sigmoid", "llama", "pairs", "a trained adapter"],
  ["sigmoid_norm", "llama", "chat pairs", "all weights"],
  ["sigmoid_norm", "llama", "pairs", "a fresh adapter"],
  ["ipo", "llama", "pairs", "all weights"],
  ["ipo", "llama", "chat pairs", "a trained adapter"],
  ["hinge", "llama", "implicit chat pairs", "all weights"],
  ["hinge", "llama", "pairs", "a fresh adapter"],
  ["robust", "llama", "pairs", "all weights"],
  ["robust", "llama", "chat pairs", "a fresh adapter"],
  // Gemma's window of 7 is shorter than some prompts and some answers, and longer than others.
  ["sigmoid", "gemma3", "pairs", "all weights"],
  ["sigmoid", "gemma3", "chat pairs", "a trained adapter"],
  ["sigmoid", "gpt2", "pairs", "all weights"],
])("DPO with the %s loss, of %s on %s with %s, follows TRL", async (lossType, family, layout, tuning) => {
  const labelSmoothing = lossType === "robust" ? 0.2 : 0;
  const [first] = await follow(family, layout, tuning, { task: "dpo", beta: BETA, lossType, labelSmoothing });
  expect(first).toBeCloseTo(FIRST_LOSS[lossType], 6);
});

const OTHERS: Record<string, TrainOptions> = {
  KTO: { task: "kto", beta: BETA, desirableWeight: 0.8, undesirableWeight: 1.5 },
  SimPO: { task: "dpo", lossType: "simpo", beta: 2, simpoGamma: 0.7, labelSmoothing: 0.1 },
  ORPO: { task: "dpo", lossType: "orpo", beta: 0.5 },
};

test.each<[string, string, Tuning]>([
  ["KTO", "labels", "all weights"],
  ["KTO", "chat labels", "a fresh adapter"],
  ["SimPO", "pairs", "all weights"],
  ["SimPO", "pairs", "a fresh adapter"],
  ["ORPO", "pairs", "all weights"],
  ["ORPO", "pairs", "a fresh adapter"],
])("%s on %s with %s follows TRL", async (method, layout, tuning) => {
  expect(await follow("llama", layout, tuning, OTHERS[method])).toHaveLength(5);
});

test("DPO with a reference of another family follows TRL", async () => {
  const given = { task: "dpo", beta: BETA, lossType: "sigmoid", refModel: await tinyModel(ask, "gemma3") } as const;
  const [first] = await follow("llama", "pairs", "all weights", given);
  expect(Math.abs(first - Math.LN2)).toBeGreaterThan(0.01);
});
