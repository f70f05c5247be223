// The worker's side of the chat and of thumbs.

import type { Context } from "../../../src/browser/internal.ts";
import { configOf, openModelSource } from "../../../src/hf/index.ts";
import { openTrained, streamAnswer } from "../../../src/inference/index.ts";
import { sourcesOf } from "../inside/sources.ts";
import { sampleBatch } from "../preferences/samples.ts";
import { installStarter, STARTER } from "../preferences/starter.ts";
import { borrowModel } from "../worker/models.ts";
import { type Training, trainingOf, withTraining } from "./training.ts";

/** A model that answers. */
export interface Speaker {
  readonly model: string;
  readonly withoutAdapter?: boolean;
}

export interface ChatSetup extends Training {
  readonly readsImages: boolean;
  /** The model, and then the one that its run started from, if that has weights and is here. */
  readonly speakers: readonly Speaker[];
}

/** With less context than this, a model is one that was trained here from random weights. */
const SMALL_CONTEXT = 1024;
const RATED_TOKENS = 120;

async function open({ host, signal }: Context, model: string) {
  if (model === STARTER) await installStarter(host.store);
  return withTraining(host.store, await openTrained(host, { model }, { signal }));
}

export async function promptForm(context: Context, model: string): Promise<Training> {
  return (await open(context, model)).training;
}

/** It fetches only the Hub ids that are `allowed`. The others that it would need are `unasked`. */
export async function setUpChat(
  context: Context,
  model: string,
  start: string | undefined,
  allowed: readonly string[],
): Promise<{ unasked: string[]; setup?: ChatSetup }> {
  const { host, signal } = context;
  const withoutRevision = (name: string): string => name.split("@")[0];
  const unaskedFor = async (name: string): Promise<string[]> =>
    (await sourcesOf(host, name)).remote.filter((id) => !allowed.map(withoutRevision).includes(withoutRevision(id)));

  let unasked = await unaskedFor(model);
  if (unasked.length > 0) return { unasked };
  const source = await open(context, model);
  const speakers: Speaker[] = [{ model }];
  unasked = start ? await unaskedFor(start) : [];
  if (start && unasked.length === 0) {
    // A run may have come without its first model.
    const first = await openModelSource(host, { model: start }, { signal }).catch(() => undefined);
    // A new LoRA adapter is switched off, so that its base is on the GPU only once.
    if (first?.weights) speakers.push(source.lora && !first.lora ? { model, withoutAdapter: true } : { model: start });
  }
  const { vision, context: positions } = configOf(source);
  // A pretrained model knew conversations before its run.
  const isSingleTurn = source.training.isSingleTurn && positions < SMALL_CONTEXT;
  return { unasked, setup: { ...source.training, isSingleTurn, readsImages: vision !== undefined, speakers } };
}

export async function* write(
  context: Context,
  { model: name, withoutAdapter }: Speaker,
  prompt: Parameters<typeof streamAnswer>[1],
  options: Parameters<typeof streamAnswer>[2],
) {
  const { model, release } = await borrowModel(context, name);
  try {
    yield* streamAnswer(model, prompt, { ...options, withoutAdapter, signal: context.signal });
  } finally {
    release();
  }
}

export async function samplesToRate(context: Context, name: string, seed: number, round: number) {
  const { model, release } = await borrowModel(context, name);
  const batch = { use: "picking", seed, round, maxNewTokens: RATED_TOKENS } as const;
  const samples = await sampleBatch(model, batch, context.signal).finally(release);
  return { samples, systemPrompt: trainingOf(model.source).systemPrompt };
}
