// Each task's data, opened and split into rows for training and rows for evaluation.

import { type Corpus, openCorpus } from "../data/corpus.ts";
import type { ExampleOptions, Examples } from "../data/examples.ts";
import { openSplits } from "../data/files.ts";
import type { Tokenizer } from "../data/tokenizer.ts";
import { InputError } from "../errors.ts";
import { Checksum } from "../formats/checksum.ts";
import { type ByteSource, blobSource, bytesSource, type Store } from "../formats/store.ts";
import { readText } from "../formats/text.ts";
import { heldOut } from "./batching.ts";
import { BUILT_IN_TEXT, type RunConfig } from "./config.ts";
import { configOf, type ModelSource, stopIdsOf } from "./model-source.ts";
import { standInNotes, standInRows, standsIn } from "./stand-in.ts";
import type { Rows, Task, TaskSettings } from "./task.ts";
import { dpoTask } from "./tasks/dpo.ts";
import { pretrainTask, windowsOf } from "./tasks/pretrain.ts";
import { sftTask } from "./tasks/sft.ts";

export interface Files {
  readonly train: readonly ByteSource[];
  readonly validation: readonly ByteSource[];
}

export interface Dataset {
  readonly task: Task;
  readonly train: Rows<unknown>;
  readonly validation: Rows<unknown> | undefined;
  /** The most positions in a row. */
  readonly longest: number;
  /** With the template and the stop tokens that the rows use. */
  readonly source: ModelSource;
  readonly notes: readonly string[];
}

/** The files behind paths, globs and Blobs. A folder that is laid out in splits gives both kinds. */
export async function openInputs(store: Store, inputs: readonly (string | Blob)[]): Promise<Files> {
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
  return { train: [...train.values()], validation: [...validation.values()] };
}

/** For `--val-data`: of a folder in splits, the validation files, and otherwise all. */
export async function openValidation(store: Store, inputs: readonly (string | Blob)[]): Promise<readonly ByteSource[]> {
  const { train, validation } = await openInputs(store, inputs);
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
  // A page loads the readers of rows, and the template engine, only when it fine-tunes.
  const { loadPairs, loadSequences } = await import("../data/examples.ts");
  const context = { store, config, source, files, signal };
  return config.task === "sft"
    ? openExamples(sftTask(settings), loadSequences, context)
    : openExamples(dpoTask(config, settings), loadPairs, context);
}

async function openStandIn(
  store: Store,
  config: RunConfig,
  settings: TaskSettings,
  source: ModelSource,
  files: Files,
): Promise<Dataset> {
  if (config.chatTemplate) await store.open(config.chatTemplate);
  const task: Task = {
    pretrain: () => pretrainTask(config, settings, source.tokenizer?.eosId),
    sft: () => sftTask(settings),
    dpo: () => dpoTask(config, settings),
  }[config.task]();
  const train = standInRows(task, config);
  const validation = config.valSplit > 0 || files.validation.length > 0 ? train : undefined;
  return { task, train, validation, longest: config.seqLen, source, notes: standInNotes(config, source) };
}

/** Files that are only evaluated. */
export async function openEvaluation(
  store: Store,
  config: RunConfig,
  source: ModelSource,
  files: readonly ByteSource[],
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
  };
}

async function openExamples<Row>(
  task: Task<Row>,
  load: (sources: readonly ByteSource[], options: ExampleOptions) => Promise<Examples<Row>>,
  {
    store,
    config,
    source,
    files,
    signal,
  }: { store: Store; config: RunConfig; source: ModelSource; files: Files; signal?: AbortSignal },
): Promise<Dataset> {
  if (!source.tokenizer) throw new InputError(`${config.model} has no tokenizer.json. Give one with --tokenizer.`);
  const template = config.chatTemplate && (await readText(await store.open(config.chatTemplate)));
  const { withChatTemplate } = await import("../data/chat.ts");
  const tokenizer = withChatTemplate(source.tokenizer, template);
  const options = {
    tokenizer,
    seqLen: config.seqLen,
    columns: config.columns,
    systemPrompt: config.systemPrompt,
    signal,
  };
  const all = await load(files.train, options);
  const apart = files.validation.length > 0 ? await load(files.validation, options) : undefined;

  const held = heldOut(all.rows.length, config.valSplit);
  const { vocabSize } = configOf(source);
  const train = inMemory(task, all.rows.slice(0, all.rows.length - held), all.skipped, vocabSize);
  const heldRows = apart?.rows ?? all.rows.slice(all.rows.length - held);
  const validation =
    heldRows.length > 0 ? inMemory(task, heldRows, apart?.skipped ?? all.skipped, vocabSize) : undefined;

  const loaded = apart ? [all, apart] : [all];
  const cut = all.truncated + (apart?.truncated ?? 0);
  const notes = [...new Set(loaded.flatMap((examples) => examples.notes))];
  if (cut > 0)
    notes.push(
      `${cut} of the rows ${cut > 1 ? "were" : "was"} cut to --seq-len ${config.seqLen}, from the start of the prompt on.`,
    );
  const unknown = unknownShare(
    tokenizer,
    all.rows.slice(0, 1000).flatMap((row) => Object.values(task.marked(row)).map(({ ids }) => ids)),
  );
  if (unknown > 0.01)
    notes.push(
      `${Math.round(100 * unknown)}% of the tokens are the unknown token: the tokenizer cannot spell this text.`,
    );
  const stopIds = [...stopIdsOf(source), ...loaded.flatMap((examples) => examples.stopIds)];
  return {
    task,
    train: { ...train, truncated: all.truncated },
    validation,
    longest: Math.max(train.longest, validation?.longest ?? 0),
    source: {
      ...source,
      tokenizer: template || loaded.some(({ usesTemplate }) => usesTemplate) ? tokenizer : source.tokenizer,
      generation: { ...source.generation, eos_token_id: stopIds },
    },
    notes,
  };
}

function unknownShare({ addedTokens }: Tokenizer, texts: readonly Uint32Array[]): number {
  const unknown = addedTokens.find(({ content }) => /^(<unk>|\[UNK\])$/.test(content))?.id;
  const count = (of: (ids: Uint32Array) => number): number => texts.reduce((sum, ids) => sum + of(ids), 0);
  return count((ids) => ids.filter((id) => id === unknown).length) / count((ids) => ids.length);
}

function inMemory<Row>(
  task: Pick<Task<Row>, "measure" | "marked">,
  rows: readonly Row[],
  skipped: Rows<Row>["skipped"],
  vocabSize: number,
): Rows<Row> & { longest: number } {
  const checksum = new Checksum();
  let longest = 0;
  for (const row of rows) {
    for (const { ids, scored } of Object.values(task.marked(row))) {
      const beyond = ids.find((id) => id >= vocabSize);
      if (beyond !== undefined)
        throw new InputError(
          `The tokenizer gives the id ${beyond}, which is outside the model's vocabulary of ${vocabSize}.`,
        );
      checksum.update(`${ids.length}:`).update(ids).update(scored);
      longest = Math.max(longest, ids.length);
    }
  }
  const sizes = rows.map((row) => ({ row, ...task.measure(row) })).sort((a, b) => b.tokens - a.tokens);
  return {
    length: rows.length,
    read: async (index) => rows[index],
    fingerprint: checksum.hex(),
    tokens: sizes.reduce((sum, { tokens }) => sum + tokens, 0),
    scoredTokens: sizes.reduce((sum, { scored }) => sum + scored, 0),
    skipped,
    longest,
    largest: (count) => sizes.slice(0, count).map(({ row }) => row),
    verify: async () => {},
  };
}
