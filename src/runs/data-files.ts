// Each task's data, opened and split into rows for training and rows for evaluation.

import { type Corpus, openCorpus } from "../data/datasets/corpus.ts";
import { openSplits } from "../data/datasets/files.ts";
import { configOf, type ModelSource } from "../hf/model-source.ts";
import { inEncoding } from "../io/encodings.ts";
import { type ByteSource, blobSource, bytesSource, type Store } from "../io/store.ts";
import type { Rows, Task, TaskSettings } from "../trainers/task.ts";
import { dpoTask } from "../trainers/tasks/dpo.ts";
import { pretrainTask, windowsOf } from "../trainers/tasks/pretrain.ts";
import { sftTask } from "../trainers/tasks/sft.ts";
import { BUILT_IN_TEXT, type RunConfig } from "./config/config.ts";
import type { Dataset, Files, InputFile } from "./text/dataset.ts";
import { standInNotes, standInRows, standsIn } from "./text/placeholder-rows.ts";

export type { Dataset };

type Reading = { readonly task?: string; readonly encoding?: string };

/** The files behind paths, globs and Blobs. A folder that is laid out in splits gives both kinds. */
export async function openInputs(
  store: Store,
  inputs: readonly (string | Blob)[],
  { task, encoding }: Reading = {},
): Promise<Files> {
  // A page loads the readers of rows, and the template engine, only when it fine-tunes.
  if ((task === "sft" || task === "dpo") && !inputs.includes(BUILT_IN_TEXT))
    return (await import("./text/example-rows.ts")).openRowFiles(store, inputs, encoding);
  const [train, validation] = [new Map<unknown, ByteSource>(), new Map<unknown, ByteSource>()];
  for (const input of inputs) {
    if (input instanceof Blob) train.set(input, blobSource(nameOfBlob(input), input));
    else if (input === BUILT_IN_TEXT) {
      const { mobyDick } = await import("../generated/moby-dick.ts");
      train.set(input, bytesSource("Moby-Dick.txt", new TextEncoder().encode(mobyDick)));
    } else {
      const splits = await openSplits(store, [input]);
      for (const file of splits.train) train.set(file.name, file);
      for (const file of splits.validation) validation.set(file.name, file);
    }
  }
  const declared = (files: Map<unknown, ByteSource>): ByteSource[] =>
    [...files.values()].map((file) => inEncoding(file, encoding));
  return { train: declared(train), validation: declared(validation) };
}

/** For `valData`: of a folder in splits, the validation files, and otherwise all. */
export async function openValidation(
  store: Store,
  inputs: readonly (string | Blob)[],
  reading?: Reading,
): Promise<readonly InputFile[]> {
  const { train, validation } = await openInputs(store, inputs, reading);
  return validation.length > 0 ? validation : train;
}

export function nameOfBlob(blob: Blob): string {
  return "name" in blob && typeof blob.name === "string" ? blob.name : "data.txt";
}

export async function openDataset(
  store: Store,
  config: RunConfig,
  source: ModelSource,
  files: Files,
  signal?: AbortSignal,
): Promise<Dataset> {
  const settings: TaskSettings = {
    forward: { checkpoint: config.gradCheckpoint, dropout: config.dropout },
    drops: config.dropout > 0 || (source.lora?.dropout ?? 0) > 0,
  };
  if (standsIn(config)) return openStandIn(store, config, settings, source, files);
  if (config.task === "pretrain") return openWindows(config, settings, source, files, signal);
  return (await import("./text/example-rows.ts")).openExamples({ store, config, settings, source, files, signal });
}

async function openStandIn(
  store: Store,
  config: RunConfig,
  settings: TaskSettings,
  source: ModelSource,
  files: Files,
): Promise<Dataset> {
  if (config.chatTemplate) await store.open(config.chatTemplate);
  const vision = config.task === "pretrain" ? undefined : configOf(source).vision;
  const hasImages = vision !== undefined;
  const task: Task = {
    pretrain: () => pretrainTask(config, settings, source.tokenizer?.eosId),
    sft: () => sftTask({ ...settings, images: hasImages }),
    dpo: () => dpoTask(config, { ...settings, images: hasImages }),
  }[config.task]();
  const train = standInRows(task, config, vision);
  const validation = config.valSplit > 0 || files.validation.length > 0 ? train : undefined;
  return { task, train, validation, longest: config.seqLen, source, hasImages, notes: standInNotes(config, source) };
}

/** Files that are only evaluated. */
export async function openEvaluation(
  store: Store,
  config: RunConfig,
  source: ModelSource,
  files: readonly InputFile[],
  signal?: AbortSignal,
): Promise<{ task: Task; rows: Rows<unknown> }> {
  if (config.task !== "pretrain") {
    const { task, train } = await openDataset(store, config, source, { train: files, validation: [] }, signal);
    return { task, rows: train };
  }
  const { tokenizer } = source;
  const corpus = await openCorpus(files, {
    tokenizer,
    tokenDtype: config.tokenDtype,
    vocabSize: configOf(source).vocabSize,
    signal,
  });
  const seqLen = Math.min(config.seqLen, Math.max(1, corpus.length - 1));
  const task = pretrainTask({ ...config, seqLen }, { forward: {}, drops: false }, tokenizer?.eosId);
  return { task, rows: windowsOf(corpus, seqLen, "evaluation") };
}

async function openWindows(
  config: RunConfig,
  settings: TaskSettings,
  source: ModelSource,
  files: Files,
  signal?: AbortSignal,
): Promise<Dataset> {
  const { seqLen, valSplit, tokenDtype } = config;
  const { tokenizer } = source;
  const open = (sources: readonly ByteSource[]): Promise<Corpus> =>
    openCorpus(sources, { tokenizer, tokenDtype, vocabSize: configOf(source).vocabSize, signal });
  const metadata = files.train.find(({ name }) => /(^|[/\\])metadata\.\w+$/.test(name));
  if (metadata) await (await import("./text/example-rows.ts")).refuseCaptions(metadata);
  const corpus = await open(files.train);
  const split = Math.floor(corpus.length * (1 - valSplit));
  const train = windowsOf(corpus, seqLen, "training", 0, split);
  let validation = valSplit > 0 ? windowsOf(corpus, seqLen, "evaluation", split) : undefined;
  if (files.validation.length > 0) validation = windowsOf(await open(files.validation), seqLen, "evaluation");
  return {
    task: pretrainTask(config, settings, tokenizer?.eosId),
    train,
    validation,
    longest: seqLen,
    source,
    notes: [],
    hasImages: false,
  };
}
