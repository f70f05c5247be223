// A job is a run's settings with its inputs opened and checked: everything that is known before there is a GPU.

import { type Corpus, isTokenFile, openCorpus } from "../data/corpus.ts";
import { expandPaths } from "../data/files.ts";
import { shuffledIndex } from "../data/order.ts";
import { byteTokenizer } from "../data/tokenizer.ts";
import { InputError } from "../errors.ts";
import { type ByteSource, blobSource, bytesSource, type Store } from "../formats/store.ts";
import type { TokenSource } from "../formats/token-file.ts";
import type { Schedule } from "../optim/schedules.ts";
import { BUILT_IN_TEXT, type RunConfig } from "./config.ts";
import { configOf, type ModelSource, openModelSource } from "./model-source.ts";
import type { Rows, Task } from "./task.ts";
import { pretrainTask, windowsOf } from "./tasks/pretrain.ts";

export interface Job {
  readonly config: RunConfig;
  readonly source: ModelSource;
  readonly task: Task;
  readonly train: Rows<unknown>;
  readonly validation: Rows<unknown> | undefined;
  readonly stepsPerEpoch: number;
  readonly schedule: Schedule;
}

export async function openJob(store: Store, config: RunConfig, signal?: AbortSignal): Promise<Job> {
  const trainFiles = await openFiles(store, config.trainData ?? []);
  const valFiles = await openFiles(store, config.valData ?? []);
  const opened = await openModelSource(store, config.model, config.tokenizer);
  const source = await fitModel(opened, config, [...trainFiles, ...valFiles], signal);
  const { vocabSize, width } = configOf(source);
  const { seqLen, valSplit, tokenDtype } = config;
  const open = (files: ByteSource[]): Promise<Corpus> =>
    openCorpus(files, { tokenizer: source.tokenizer, tokenDtype, vocabSize, signal });

  const corpus = await open(trainFiles);
  const split = Math.floor(corpus.length * (1 - valSplit));
  const train = windowsOf(corpus, seqLen, "training", 0, split);
  let validation = valSplit > 0 ? windowsOf(corpus, seqLen, "evaluation", split) : undefined;
  if (valFiles.length > 0) validation = windowsOf(await open(valFiles), seqLen, "evaluation");

  const task = pretrainTask(config, source.tokenizer?.eosId);
  const metrics = task.metrics.map((name) => `eval_${name}`);
  if (!metrics.includes(config.bestMetric)) {
    throw new InputError(`--best-metric must be one of ${metrics.join(", ")}, not "${config.bestMetric}".`);
  }
  const stepsPerEpoch = Math.ceil(train.length / (config.batchSize * config.gradAccum));
  const totalSteps = config.maxSteps ?? Math.ceil(config.epochs * stepsPerEpoch);
  // NeMo rounds a warm-up ratio down, and transformers rounds it up.
  const warmupSteps =
    config.warmupSteps || (config.schedule === "noam" ? Math.floor : Math.ceil)(totalSteps * (config.warmupRatio ?? 0));
  const schedule = { ...config, totalSteps, warmupSteps, modelWidth: width };
  return { config, source, task, train, validation, stepsPerEpoch, schedule };
}

/** The rows of the step that follows `done` others. An epoch's last step may have fewer. */
export function rowsOfStep({ config, train, stepsPerEpoch }: Job, done: number): Promise<unknown[]> {
  const size = config.batchSize * config.gradAccum;
  const [epoch, first] = [Math.floor(done / stepsPerEpoch), (done % stepsPerEpoch) * size];
  const rowAt = (place: number) =>
    train.read(config.shuffle ? shuffledIndex(place, train.length, config.seed, epoch) : place);
  return Promise.all(Array.from({ length: Math.min(size, train.length - first) }, (_, i) => rowAt(first + i)));
}

export async function openFiles(store: Store, inputs: readonly (string | Blob)[]): Promise<ByteSource[]> {
  const files = new Map<unknown, ByteSource>();
  for (const input of inputs) {
    if (input instanceof Blob) files.set(input, blobSource(nameOfBlob(input), input));
    else if (input === BUILT_IN_TEXT) {
      const { mobyDick } = await import("../generated/moby-dick.ts");
      files.set(input, bytesSource("Moby-Dick.txt", new TextEncoder().encode(mobyDick)));
    } else for (const file of await expandPaths(store, [input])) files.set(file.name, file);
  }
  return [...files.values()];
}

export function nameOfBlob(blob: Blob): string {
  return "name" in blob && typeof blob.name === "string" ? blob.name : "data.txt";
}

/** Settles what the model leaves to the run: a fresh one's tokenizer and vocabulary, and how far it has seen. */
async function fitModel(
  source: ModelSource,
  config: RunConfig,
  files: ByteSource[],
  signal?: AbortSignal,
): Promise<ModelSource> {
  const context = Math.max(
    config.seqLen,
    Number(source.json.max_position_embeddings ?? (source.weights ? configOf(source).context : 0)),
  );
  const json: Record<string, unknown> = { ...source.json, max_position_embeddings: context };
  if (source.weights) {
    if (config.vocabSize === undefined || config.vocabSize === json.vocab_size) return { ...source, json };
    throw new InputError(`--vocab-size is for fresh weights. ${config.model} has a vocabulary of ${json.vocab_size}.`);
  }
  const tokenizer = source.tokenizer ?? (files.every(isTokenFile) ? undefined : byteTokenizer());
  json.vocab_size = config.vocabSize ?? json.vocab_size ?? tokenizer?.vocabSize;
  json.vocab_size ??= await idsNeeded(
    await openCorpus(files, { tokenDtype: config.tokenDtype, vocabSize: 2 ** 32, signal }),
    signal,
  );
  // Left out, these would get Llama's defaults, which mean other tokens here.
  json.bos_token_id = tokenizer ? (tokenizer.bosId ?? null) : (json.bos_token_id ?? null);
  json.eos_token_id = tokenizer ? (tokenizer.eosId ?? null) : (json.eos_token_id ?? null);
  return { ...source, json, tokenizer };
}

/** No tokenizer has more. A larger id means that the file was read at the wrong width. */
const LARGEST_VOCABULARY = 2 ** 21;

async function idsNeeded(tokens: TokenSource, signal?: AbortSignal): Promise<number> {
  let largest = 255;
  for (let start = 0, step = 2 ** 20; start < tokens.length; start += step) {
    signal?.throwIfAborted();
    const ids = await tokens.read(start, Math.min(step, tokens.length - start));
    for (let i = 0; i < ids.length; i++) largest = Math.max(largest, ids[i]);
    if (largest >= LARGEST_VOCABULARY)
      throw new InputError(`${tokens.name} holds the id ${largest}. Is --token-dtype right?`);
  }
  return largest + 1;
}
