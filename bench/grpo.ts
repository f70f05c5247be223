// `npm run bench:grpo -- [node | chromium | format]`: does GRPO learn?
//
// In Node or in Chromium, `nano` gets a little SFT on sorting five digits, and then GRPO with the exact reward. Accuracy
// is of greedy answers to problems whose digits no training row has. `format` trains a LoRA adapter of SmolLM2-135M to
// answer in the format of a dictionary's definition.

import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { TOYS, testProblems } from "../playground/src/toys/toys.ts";
import * as node from "../server-runner/index.ts";
import type { TrainOptions as Options } from "../src/browser/index.ts";
import { launchChromium } from "../test/support/chromium.ts";
import { serveUserApp } from "../test/support/vite-app.ts";
import { type Figure, figureTable, isMet, median } from "./figures.ts";

type Metrics = Record<string, number>;

/** Node and a page have the same functions. These two are sent to the page, so they use nothing around them. */
async function trainIn(options: Options): Promise<{ adapter: string; steps: Metrics[] }> {
  const result = { adapter: "", steps: [] as Metrics[] };
  for await (const event of shadergrad.train(options)) {
    if (event.type === "start") result.adapter = event.adapter;
    if (event.type === "step") result.steps.push(event.metrics);
  }
  return result;
}

async function answersIn({
  model,
  prompts,
  tokens,
}: {
  model: string;
  prompts: string[];
  tokens: number;
}): Promise<string[]> {
  const loaded = await shadergrad.loadModel({ model });
  const answers: string[] = [];
  for (const prompt of prompts) {
    let answer = "";
    for await (const piece of loaded.generate(prompt, { temperature: 0, maxNewTokens: tokens })) answer += piece;
    answers.push(answer);
  }
  await loaded.dispose();
  return answers;
}

type Evaluate = <Input, Output>(work: (input: Input) => Promise<Output>, input: Input) => Promise<Output>;

async function timed(evaluate: Evaluate, options: Options): Promise<{ steps: Metrics[]; figures: Figure[] }> {
  const began = performance.now();
  const { adapter, steps } = await evaluate(trainIn, options);
  const seconds = (performance.now() - began) / 1000;
  console.log(`WebGPU adapter: ${adapter}\nRewards: ${steps.map(({ reward }) => reward.toFixed(2)).join(" ")}`);
  const share = 100 * median(steps.map((step) => step.rollout_share));
  const figures: Figure[] = [
    { what: "GRPO's run", value: seconds, unit: " s" },
    { what: "Sampling's share of a step", value: share, unit: "%" },
  ];
  return { steps, figures };
}

async function sorting(evaluate: Evaluate, folder: string): Promise<Figure[]> {
  const [sft, grpo] = [`${folder}/sft`, `${folder}/grpo`];
  const tests = [0, 1, 2, 3].flatMap((seed) => testProblems("sorting", seed));
  async function accuracyOf(model: string): Promise<number> {
    const answers = await evaluate(answersIn, { model, prompts: tests.map(({ prompt }) => prompt), tokens: 6 });
    return (100 * tests.filter(({ completion }, i) => answers[i] === completion).length) / tests.length;
  }
  const rows = TOYS.sorting.rows(0);
  const settings = { seqLen: 64, tune: "off", adamBeta2: 0.95, schedule: "linear", logEvery: 10 } as const;
  await evaluate(trainIn, {
    ...settings,
    task: "sft",
    model: "nano",
    trainData: rows,
    out: sft,
    lr: 4e-3,
    batchSize: 32,
    maxSteps: 106,
    warmupRatio: 0.1,
    weightDecay: 1.5,
  });
  const before = await accuracyOf(sft);
  const { figures } = await timed(evaluate, {
    ...settings,
    task: "grpo",
    model: sft,
    trainData: rows.map(({ prompt, completion }) => ({ prompt, answer: completion })),
    out: grpo,
    reward: "exact",
    maxCompletionLength: 6,
    batchSize: 16,
    lr: 4e-4,
    maxSteps: 500,
  });
  const after = await accuracyOf(grpo);
  return [
    { what: "Held-out accuracy after SFT", value: before, unit: "%", atMost: 50 },
    { what: "After GRPO", value: after, unit: "%", atLeast: Math.ceil(before + 25) },
    { ...figures[0], atMost: 600 },
    figures[1],
  ];
}

const inNode: Evaluate = (work, input) => work(input);

async function inChromium(): Promise<Figure[]> {
  const [site, browser] = await Promise.all([serveUserApp(), launchChromium()]);
  try {
    const page = await browser.newPage();
    await page.goto(site.url);
    return await sorting(page.evaluate.bind(page) as Evaluate, "runs");
  } finally {
    await Promise.all([browser.close(), site.close()]);
  }
}

/** The reward is 1 for a completion that begins with "A" or "An", as a definition does. */
async function format(folder: string): Promise<Figure[]> {
  const things = "owl river violin cloud bridge apple tiger lamp comet castle piano desert whale clock forest engine";
  const trainData = things
    .split(" ")
    .map((thing) => ({ prompt: [{ role: "user", content: `Describe this: ${thing}` }] }));
  const { steps, figures } = await timed(inNode, {
    task: "grpo",
    model: "HuggingFaceTB/SmolLM2-135M-Instruct",
    trainData,
    out: `${folder}/format`,
    reward: ({ completion }) => Number(/^An? /.test(completion)),
    loraR: 8,
    lr: 2e-4,
    batchSize: 2,
    maxCompletionLength: 4,
    maxSteps: 8,
    logEvery: 1,
    tune: "off",
  });
  const mean = (some: Metrics[]): number => (100 * some.reduce((sum, { reward }) => sum + reward, 0)) / some.length;
  const [before, after] = [mean(steps.slice(0, 2)), mean(steps.slice(-2))];
  return [
    { what: "Samples in the format: the first 2 steps", value: before, unit: "%" },
    { what: "The last 2 steps", value: after, unit: "%", atLeast: Math.ceil(before + 25) },
    ...figures,
  ];
}

const folder = mkdtempSync(join(tmpdir(), "shadergrad-grpo-"));
const BENCHES: Record<string, () => Promise<Figure[]>> = {
  node: () => sorting(inNode, folder),
  chromium: inChromium,
  format: () => format(folder),
};
Object.assign(globalThis, { shadergrad: node });
try {
  const bench = BENCHES[process.argv[2] ?? "node"];
  if (!bench) throw new Error(`Name one of ${Object.keys(BENCHES).join(", ")}.`);
  const figures = await bench();
  console.log(figureTable(figures));
  if (!figures.every(isMet)) process.exitCode = 1;
} finally {
  rmSync(folder, { recursive: true, force: true });
}
