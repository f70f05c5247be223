// The worker's side of "Look inside".

import type { Context } from "../../../src/browser/internal.ts";
import { InputError } from "../../../src/errors.ts";
import {
  attentionMaps,
  logitsAfter,
  profileStep,
  type StepChoice,
  stepGraph,
  tokenLogProbs,
  withScratchTrainer,
} from "../../../src/profiling/index.ts";
import { planOf, readRunRecord } from "../../../src/runs/index.ts";
import { installStarter, STARTER } from "../preferences/starter.ts";
import { sourcesOf } from "../worker/sources.ts";
import { type Passage, withTokens } from "./tokens.ts";

export { exampleFor } from "./example.ts";

/** The most tokens that are scored, and that a map of attention has. */
const SCORED_TOKENS = 256;
const MAPPED_TOKENS = 64;
const CANDIDATES = 10;

/** Gets ready what a model needs from this site, and gives what it would have to fetch from another. */
export async function remoteSources({ host }: Context, model: string): Promise<string[]> {
  if ((await readRunRecord(host.store, model))?.config.task === "asr") {
    throw new InputError(
      `${model} is a speech run, and this view shows language models. The speech lesson has a view of its own.`,
    );
  }
  const { local, remote } = await sourcesOf(host, model);
  if (local.includes(host.absolute(STARTER))) await installStarter(host.store);
  return remote;
}

export function scoreTokens(context: Context, passage: Passage) {
  return withTokens(context, passage, SCORED_TOKENS, async (decoder, tokens) => ({
    ...tokens,
    logProbs: await tokenLogProbs(decoder, tokens.ids),
  }));
}

/** All logits after these tokens, and the likeliest few, each with the text that it would make. */
export function nextTokens(context: Context, model: string, ids: readonly number[]) {
  return withTokens(context, { model, text: "", ids }, SCORED_TOKENS, async (decoder, _, spelling) => {
    const logits = await logitsAfter(decoder, ids);
    if (!logits.every(Number.isFinite)) {
      throw new InputError("The model's output is not finite: its weights are damaged or have diverged.");
    }
    const likeliest = Uint32Array.from(logits.keys()).sort((a, b) => logits[b] - logits[a] || a - b);
    const candidates = [...likeliest.subarray(0, CANDIDATES)].map((id) => ({
      id,
      label: spelling.label(id),
      text: spelling.text([...ids, id]),
    }));
    return { ids, logits, candidates };
  });
}

export function mapAttention(context: Context, passage: Passage) {
  return withTokens(context, passage, MAPPED_TOKENS, async (decoder, tokens) => {
    if (!decoder.config.mixers.includes("attention")) throw new InputError("No layer of this model has attention.");
    return { ...tokens, maps: await attentionMaps(decoder, tokens.ids) };
  });
}

export function traceStep({ host, signal }: Context, choice: StepChoice) {
  return withScratchTrainer(host, choice, signal, stepGraph);
}

export function sizeStep({ host, signal }: Context, choice: StepChoice) {
  return withScratchTrainer(host, choice, signal, (trainer, inputs) => {
    const { batchSize, gradAccum } = inputs.config;
    return { rows: batchSize * gradAccum, gpuBytes: planOf(inputs, trainer).gpuBytes };
  });
}

export function timeStep({ host, signal }: Context, choice: StepChoice) {
  return withScratchTrainer(host, choice, signal, async (trainer) => ({
    ...(await profileStep(trainer, signal)),
    adapter: trainer.device.name,
    software: trainer.device.capabilities.software,
  }));
}
