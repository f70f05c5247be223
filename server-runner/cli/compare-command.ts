// `runner compare`: two models' metrics on the same rows, and their answers side by side. One is loaded at a time.

import type { z } from "zod";
import { InputError } from "../../src/errors.ts";
import { type Evaluated, evaluateModel, withReward } from "../../src/inference/evaluation/index.ts";
import { openTrained } from "../../src/inference/index.ts";
import { optionsOf, type Settings, TYPES } from "../../src/runs/index.ts";
import { nodeHost } from "../host/host.ts";
import { stopSignal } from "../launch/signals.ts";
import { checkFlagsApply, chooseTask, EVAL_FLAGS, evaluateSpeech, watching } from "./eval-command.ts";
import { metricsTable } from "./figures.ts";
import { print, printable, showStatus } from "./terminal.ts";

const option = optionsOf("Comparison");
const SHOWN_ANSWERS = 3;

export const COMPARE_FLAGS = EVAL_FLAGS.omit({
  ...({ model: true, adapter: true, otherBase: true, tokenizer: true } as const),
  ...({ numGenerations: true, temperature: true } as const),
}).extend({
  refModel: optionsOf("Alignment")(TYPES.path, undefined, "The reference of dpo and kto, for both models"),
  answers: option(TYPES.whole, SHOWN_ANSWERS, "How many rows' answers to show"),
  json: option(TYPES.flag, false, "Prints one JSON object"),
});

type Flags = Partial<z.output<typeof COMPARE_FLAGS>>;
type Side = Pick<Evaluated, "metrics" | "answers">;

/** The JSON form. */
export interface Comparison {
  task: Settings["task"];
  models: string[];
  metrics: Record<string, number>[];
  answers: { where: string; prompt: Side["answers"][number]["prompt"]; completions: string[]; rewards?: number[] }[];
}

export async function compareCommand(models: string[], flags: Flags): Promise<void> {
  if (models.length < 2) throw new InputError("compare needs two models, and then data: runner compare A B FILE...");
  const { answers: shown = SHOWN_ANSWERS, json, ...given } = flags;
  const signal = stopSignal();
  try {
    const task = await chooseTask(given, signal);
    const sides: Side[] = [];
    if (task === "asr") {
      checkFlagsApply(given, task);
      for (const model of models) sides.push({ metrics: await evaluateSpeech(model, given, signal), answers: [] });
    } else sides.push(...(await evaluateBoth(models, { ...given, task }, shown, signal)));
    const comparison = { task, models, ...aligned(sides, shown) };
    print(json ? JSON.stringify(comparison) : comparisonText(comparison, process.stdout.columns || 100));
  } finally {
    showStatus("");
  }
}

async function evaluateBoth(
  models: string[],
  { quantize, ...flags }: Omit<Flags, "answers" | "json"> & { task: Exclude<Settings["task"], "asr"> },
  shown: number,
  signal: AbortSignal,
): Promise<Side[]> {
  const [host, watch, { task }] = [nodeHost(), watching(signal), flags];
  const { reward, maxCompletionLength, ...forMetrics } = flags;
  const { refModel, beta, lossType, ...forAnswers } = flags;
  checkFlagsApply(task === "pretrain" ? flags : forMetrics, task);
  const count = reward ? Infinity : shown;
  const settings = { batchSize: 8, ...(await withReward(host, forAnswers)) };
  const request = {
    ...watch,
    // Prompts alone have no loss.
    settings: task === "grpo" ? undefined : forMetrics,
    answers: task === "pretrain" || count === 0 ? undefined : { count, settings },
    onlyGivenReference: true,
  };
  // A slip in the second name is found before the first model takes its time.
  await openTrained(host, { model: models[1] }, watch);
  const sides: Evaluated[] = [];
  for (const model of models) sides.push(await evaluateModel(host, { ...request, names: { model, quantize } }));
  const [a, b] = sides;
  if (a.tokenizer !== b.tokenizer)
    watch.onNote(
      "The models' tokenizers differ, so their losses and perplexities, which are per token, are not comparable.",
    );
  if (task !== "pretrain" && a.form !== b.form)
    watch.onNote(
      "Each model is prompted as it was trained, and the two differ. To prompt both alike, give `chat` and `systemPrompt`.",
    );
  if (["eval_skipped_rows", "eval_truncated_rows"].some((name) => a.metrics[name] !== b.metrics[name]))
    watch.onNote("The models skip or truncate different rows. Give a `seqLen` that holds every row.");
  return sides;
}

/** Pairs the answers by their rows. The mean rewards are over the rows that both models answered. */
function aligned([a, b]: Side[], shown: number): Pick<Comparison, "metrics" | "answers"> {
  const others = new Map<string, Side["answers"][number][]>();
  for (const answer of b.answers) others.set(answer.where, [...(others.get(answer.where) ?? []), answer]);
  const answers = a.answers.flatMap(({ where, prompt, text, reward }) => {
    const other = others.get(where)?.shift();
    if (!other) return [];
    const rewards = reward === undefined ? undefined : [reward, other.reward as number];
    return { where, prompt, completions: [text, other.text], rewards };
  });
  const scored = answers.flatMap(({ rewards }) => (rewards ? [rewards] : []));
  const metrics = [a, b].map(({ metrics }, side) => ({
    ...metrics,
    ...(scored.length > 0 && {
      eval_greedy_reward: scored.reduce((sum, rewards) => sum + rewards[side], 0) / scored.length,
      eval_answered_rows: scored.length,
    }),
  }));
  return { metrics, answers: answers.slice(0, shown) };
}

export function comparisonText({ models, metrics, answers }: Comparison, width: number): string {
  const column = Math.max(16, Math.floor((width - 3) / 2));
  const blocks = answers.map(({ where, prompt, completions, rewards }) => {
    const content = typeof prompt === "string" ? prompt : prompt.at(-1)?.content;
    const [left, right] = completions.map((text, side) =>
      wrapped(`${"AB"[side]}${rewards ? `, reward ${Number(rewards[side].toPrecision(4))}` : ""}\n${text}`, column),
    );
    const lines = Array.from({ length: Math.max(left.length, right.length) }, (_, line) => {
      const text = left[line] ?? "";
      return `${text}${" ".repeat(Math.max(0, column - cellsOf(text)))} │ ${right[line] ?? ""}`.trimEnd();
    });
    return [`${where}: ${JSON.stringify(content)}`, ...lines].join("\n");
  });
  const table = Object.keys(metrics[0]).length > 0 ? [metricsTable(["A", "B"], metrics)] : [];
  return [`A  ${models[0]}\nB  ${models[1]}`, ...table, ...blocks].join("\n\n");
}

/** Terminal cells: two for East Asian scripts and emoji, and none for a combining mark. */
function cellsOf(text: string): number {
  const wide = text.match(/[\u2e80-\ua4cf\uac00-\ud7a3\uff01-\uff60\p{Emoji_Presentation}]/gu) ?? [];
  return [...text.replace(/[\p{Mn}\p{Cf}]/gu, "")].length + wide.length;
}

/** Breaks between words, and inside one that is longer than a line. */
function wrapped(text: string, width: number): string[] {
  return printable(text)
    .replaceAll("\t", "  ")
    .split("\n")
    .flatMap((paragraph) => {
      const lines = [""];
      const pieces = paragraph.split(/(?<= )/).flatMap((word) => (cellsOf(word) > width ? [...word] : word));
      for (const piece of pieces) {
        if (cellsOf(lines.at(-1) + piece.trimEnd()) > width) lines.push("");
        lines[lines.length - 1] += piece;
      }
      return lines.map((line) => line.trimEnd());
    });
}
