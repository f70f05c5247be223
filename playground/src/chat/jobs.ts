// The worker's side of the chat and of thumbs.

import type { Context } from "../../../src/browser/internal.ts";
import { configOf, openModelSource } from "../../../src/hf/index.ts";
import { generateText, openTrained } from "../../../src/inference/index.ts";
import { sampleBatch } from "../preferences/samples.ts";
import { installStarter, isStarter } from "../preferences/starter.ts";
import { unaskedAmong } from "../shell/unasked.ts";
import { borrowModel } from "../worker/models.ts";
import { sourcesOf } from "../worker/sources.ts";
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
  if (isStarter(model)) await installStarter(host.store, model);
  return withTraining(host.store, await openTrained(host, { model }, { signal }));
}

export async function promptForm(context: Context, model: string): Promise<Training> {
  return (await open(context, model)).training;
}

/** It fetches only the remote models that are `allowed`, and is undefined if `model` needs another. */
export async function setUpChat(
  context: Context,
  model: string,
  start: string | undefined,
  allowed: readonly string[],
): Promise<ChatSetup | undefined> {
  const { host, signal } = context;
  const mayOpen = async (name: string): Promise<boolean> =>
    unaskedAmong((await sourcesOf(host, name)).remote, allowed).length === 0;

  if (!(await mayOpen(model))) return undefined;
  const source = await open(context, model);
  const speakers: Speaker[] = [{ model }];
  if (start && (await mayOpen(start))) {
    // A run may have come without its first model.
    const first = await openModelSource(host, { model: start }, { signal }).catch(() => undefined);
    // A new LoRA adapter is switched off, so that its base is on the GPU only once.
    if (first?.weights) speakers.push(source.lora && !first.lora ? { model, withoutAdapter: true } : { model: start });
  }
  const { vision, context: positions } = configOf(source);
  // A pretrained model knew conversations before its run.
  const isSingleTurn = source.training.isSingleTurn && positions < SMALL_CONTEXT;
  return { ...source.training, isSingleTurn, readsImages: vision !== undefined, speakers };
}

/** Yields the text as it is written, and last whether the model ended it. */
export async function* write(
  context: Context,
  { model: name, withoutAdapter }: Speaker,
  prompt: Parameters<typeof generateText>[2],
  options: Parameters<typeof generateText>[3],
): AsyncGenerator<string | { ended: boolean }> {
  const { model, release } = await borrowModel(context, name);
  try {
    const settings = { ...options, withoutAdapter, signal: context.signal };
    yield { ended: yield* generateText(model.decoder, model.source, prompt, settings) };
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
