// The worker's side of "Look inside".

import type { Context } from "../../../src/browser/internal.ts";
import {
  attentionMaps,
  InputError,
  logitsAfter,
  planOf,
  profileStep,
  readRunRecord,
  type StepChoice,
  stepGraph,
  tokenLogProbs,
  withScratchLearner,
} from "../../../src/internal.ts";
import { installStarter, STARTER } from "../preferences/starter.ts";
import { sourcesOf } from "./sources.ts";
import { type Passage, withTokens } from "./tokens.ts";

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
  return withTokens(context, passage, MAPPED_TOKENS, async (decoder, tokens) => ({
    ...tokens,
    maps: await attentionMaps(decoder, tokens.ids),
  }));
}

export function traceStep({ host, signal }: Context, choice: StepChoice) {
  return withScratchLearner(host, choice, signal, stepGraph);
}

export function sizeStep({ host, signal }: Context, choice: StepChoice) {
  return withScratchLearner(host, choice, signal, (learner) => {
    const { batchSize, gradAccum } = learner.job.config;
    return { rows: batchSize * gradAccum, gpuBytes: planOf(learner).gpuBytes };
  });
}

export function timeStep({ host, signal }: Context, choice: StepChoice) {
  return withScratchLearner(host, choice, signal, async (learner) => ({
    ...(await profileStep(learner, signal)),
    adapter: learner.device.name,
    software: learner.device.capabilities.software,
  }));
}
