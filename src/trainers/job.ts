// A job is a run's settings with its inputs opened and checked: everything that is known before there is a GPU.

import type { z } from "zod";
import type { Tensors } from "../autograd/compile.ts";
import type { DataFile } from "../data/attachments.ts";
import { isTokenFile, openCorpus } from "../data/corpus.ts";
import { shuffledIndex } from "../data/order.ts";
import { hash32 } from "../data/random.ts";
import { byteTokenizer } from "../data/tokenizer.ts";
import { InputError } from "../errors.ts";
import type { LoraConfig } from "../formats/adapter-config.ts";
import type { ByteSource } from "../formats/store.ts";
import type { TokenSource } from "../formats/token-file.ts";
import { loneRank } from "../gpu/collective.ts";
import type { Device } from "../gpu/device.ts";
import { Ranks } from "../gpu/ranks.ts";
import { MAX_VOCABULARY } from "../limits.ts";
import type { Schedule } from "../optim/schedules.ts";
import { type Batching, batchingOf } from "./batching.ts";
import { type RunConfig, resolveConfig, type Settings, settle, type TrainOptions } from "./config.ts";
import type { InputCopy } from "./copies.ts";
import { type Dataset, openDataset, openInputs, openValidation } from "./datasets.ts";
import type { Host } from "./host.ts";
import { generateText } from "./language-model.ts";
import { Model } from "./model.ts";
import { configOf, fingerprintOf, type ModelSource, type Opening, openModelSource } from "./model-source.ts";
import { flagOf, givenOptions } from "./options.ts";
import { RUN_SCHEMA } from "./schema.ts";
import type { Rows, Task } from "./task.ts";
import type { Trainee } from "./trainee.ts";

/** What a job's kind makes of its settings. The rest follows from that, in the same way for all. */
export interface Work<M extends Trainee = Trainee> {
  readonly kind: JobKind;
  readonly config: Settings & { readonly lr: number };
  readonly task: Task<unknown, Tensors, M["network"]>;
  readonly train: Rows<unknown>;
  readonly validation: Rows<unknown> | undefined;
  readonly notes: readonly string[];
  /** What is counted in the place of tokens. */
  readonly unit?: "row" | "frame";
  /** Where rows name other files: the data files, which know those. */
  readonly dataFiles?: Readonly<Record<"trainData" | "valData", readonly DataFile[]>>;
  /** Ids as text, where there is no `source` with a tokenizer. */
  spell?(ids: Uint32Array): string;
  /** The files of a language model. */
  readonly source?: ModelSource;
  /** Those of any other model, for a run that carries its inputs. */
  copies?(): Promise<InputCopy[]>;
  makeModel(device: Device): M;
  /** Follows the model's content, as those of the rows follow the data's. */
  fingerprint(): Promise<string>;
  /** Shows what the model can do by now. */
  sample?(model: M, signal?: AbortSignal): Promise<{ prompt: string; text: string }>;
}

export interface Job<M extends Trainee = Trainee> extends Work<M>, Batching {
  readonly ranks: Ranks;
  readonly stepsPerEpoch: number;
  readonly schedule: Schedule;
}

/** The built-in tasks are one kind of job, and each task that a user wrote is another. */
export interface JobKind {
  /** What that task is called. */
  readonly ownTask?: string;
  /** The part of RUN_SCHEMA that applies. */
  readonly schema: z.ZodObject;
  /** What to tell a user who resumes with another fingerprint, where the flag's name would not say it. */
  readonly changes?: Readonly<Record<string, string>>;
  /** Fills in the defaults, and checks the settings against each other. */
  resolve(given: Partial<Settings>): Settings;
  /** Fills the download cache. */
  download?(host: Host, settings: Settings, opening: Opening): Promise<unknown>;
  open(host: Host, settings: Settings, opening: JobOptions): Promise<Job>;
}

/** A page loads the code for speech only when it needs it. */
const speech = () => import("./speech/job.ts");

export const BUILT_IN: JobKind = {
  schema: RUN_SCHEMA,
  changes: { model: "--model, its --tokenizer or its --adapter is another" },
  resolve: resolveConfig,
  download: async (host, settings, opening) =>
    settings.task === "asr"
      ? (await speech()).openSpeechSource(host, settings.model, opening)
      : openModelSource(host, settings, opening),
  open: async (host, settings, opening) =>
    (settings.task === "asr" ? (await speech()).openSpeechJob : openJob)(host, settings, opening),
};

export type RunOptions = Omit<TrainOptions, "task"> & { task?: TrainOptions["task"] | JobKind };

export function readOptions({ task, ...options }: RunOptions): { kind: JobKind; given: Partial<Settings> } {
  if (typeof task === "object" && task?.schema) return { kind: task, given: givenOptions(RUN_SCHEMA, options) };
  return { kind: BUILT_IN, given: givenOptions(RUN_SCHEMA, { task, ...options }) };
}

export interface JobOptions extends Opening {
  /** Default: the first of as many as the settings ask for, which is enough to plan. */
  readonly ranks?: Ranks;
  /** That of the run which is continued. */
  readonly rowsPerStep?: number;
}

export async function openJob(
  host: Host,
  settings: Settings,
  opening: JobOptions = {},
): Promise<Job<Model> & Dataset & { readonly config: RunConfig }> {
  const { store } = host;
  const { signal } = opening;
  const found = await openInputs(store, settings.trainData ?? []);
  const held = settings.valSplit > 0 ? [] : found.validation;
  const files = {
    train: found.train,
    validation: settings.valData ? await openValidation(store, settings.valData) : held,
  };

  const opened = await openModelSource(host, settings, opening);
  const fitted = opened.origin
    ? checkVocabulary(opened, settings)
    : await fitFresh(opened, settings, [...files.train, ...files.validation], signal);
  const lora = loraOf(fitted, settings);
  const { rope, context, width } = configOf(fitted);
  const config = settle(settings, {
    lora: lora !== undefined,
    fresh: !opened.origin,
    positions: rope ? Infinity : context,
  });
  const dataset = await openDataset(store, config, { ...fitted, lora }, files, signal);

  // Generation slides past the context, so the config must say how far the model has now seen.
  const seen = Math.max(dataset.longest, opened.origin || "max_position_embeddings" in opened.json ? context : 0);
  const source = rope
    ? { ...dataset.source, json: { ...dataset.source.json, max_position_embeddings: seen } }
    : dataset.source;

  const notes = [...dataset.notes];
  if (!settings.valData && held.length > 0)
    notes.push(`Holding out the validation split: ${held.map(({ name }) => name).join(", ")}.`);
  if (opened.origin && seen > context)
    notes.push(`Rows reach ${seen} tokens, past the model's context of ${context}, which is extended.`);
  if (opened.origin && settings.tokenizer)
    notes.push("The weights are already trained, so --tokenizer must be the one that they know.");
  const sample = async ({ decoder }: Model, signal?: AbortSignal) => {
    const { samplePrompt: prompt, sampleTokens: maxNewTokens, seed } = config;
    let text = "";
    for await (const piece of generateText(decoder, source, prompt, { maxNewTokens, seed, signal })) text += piece;
    return { prompt, text };
  };
  const work = {
    ...dataset,
    kind: BUILT_IN,
    notes: [...notes, ...notesOnModel(config, source)],
    config,
    source,
    makeModel: (device: Device) =>
      new Model(device, source, { seed: config.seed, trains: true, quantize: config.quantize }),
    fingerprint: () => fingerprintOf(source),
    sample: source.tokenizer && sample,
  };
  return inSteps(work, opening, width);
}

function notesOnModel(config: RunConfig, source: ModelSource): string[] {
  const notes: string[] = [];
  const note = (applies: unknown, message: string): unknown => applies && notes.push(message);
  note(config.sampleEvery !== 0 && !source.tokenizer, "There is no tokenizer, so there will be no samples.");
  note(
    config.task !== "pretrain" && !source.origin,
    `${config.model} has no weights, so this run starts from random ones.`,
  );
  note(source.multimodal, "This model also reads images. Only its text part is trained and exported.");
  const dropout = ["attention_dropout", "attn_pdrop", "resid_pdrop"].find((key) => Number(source.json[key]) > 0);
  note(
    dropout && config.task !== "dpo" && config.dropout === 0,
    `The config's ${dropout} is not applied. For dropout, use --dropout.`,
  );
  return notes;
}

/** Divides the work into steps. `width` is the model's, for the noam schedule. */
export function inSteps<W extends Work>(work: W, opening: JobOptions, width: number): W & Omit<Job, keyof Work> {
  const { config, task, train, validation } = work;
  const { ranks = new Ranks(loneRank(config.gpus)) } = opening;
  const metrics = [...task.metrics, ...(task.rates ?? [])].map((name) => `eval_${name}`);
  if (!metrics.includes(config.bestMetric)) {
    throw new InputError(`--best-metric must be one of ${metrics.join(", ")}, not "${config.bestMetric}".`);
  }
  for (const key of ["loadBest", "patience"] as const) {
    if (config[key] && !validation) throw new InputError(`${flagOf(key)} needs --val-data or --val-split.`);
  }
  const batching = batchingOf(config, opening.rowsPerStep);
  const stepsPerEpoch = Math.ceil(train.length / batching.rowsPerStep);
  const totalSteps = config.maxSteps ?? Math.ceil(config.epochs * stepsPerEpoch);
  // NeMo rounds a warm-up ratio down, and transformers rounds it up.
  const round = config.schedule === "noam" ? Math.floor : Math.ceil;
  const warmupSteps = config.warmupSteps || round(totalSteps * (config.warmupRatio ?? 0));
  const modelWidth = config.noamDModel ?? width;
  return { ...work, ...batching, ranks, stepsPerEpoch, schedule: { ...config, totalSteps, warmupSteps, modelWidth } };
}

/** Where rows are padded, those of this many steps are sorted by length and dealt out again. */
const POOLED_STEPS = 16;

/** The rows of the step that follows `done` others. An epoch's last step may have fewer. */
export function indicesOfStep({ config, train, stepsPerEpoch, rowsPerStep: size }: Job, done: number): number[] {
  const { seed, shuffle } = config;
  const [epoch, step] = [Math.floor(done / stepsPerEpoch), done % stepsPerEpoch];
  const rowsOf = (firstStep: number, steps: number): number[] =>
    Array.from({ length: Math.min(steps * size, train.length - firstStep * size) }, (_, i) =>
      shuffle ? shuffledIndex(firstStep * size + i, train.length, seed, epoch) : firstStep * size + i,
    );
  const [{ lengths }, fullSteps] = [train, Math.floor(train.length / size)];
  if (!lengths || !shuffle || step === fullSteps) return rowsOf(step, 1);
  const first = step - (step % POOLED_STEPS);
  const steps = Math.min(POOLED_STEPS, fullSteps - first);
  const turn = shuffledIndex(step - first, steps, hash32(seed, first), epoch);
  return rowsOf(first, steps)
    .sort((a, b) => lengths[a] - lengths[b])
    .slice(turn * size, (turn + 1) * size);
}

/** The other ranks' rows are left undefined, except the first, which serves as filler. */
export function rowsOfStep(job: Job, done: number): Promise<unknown[]> {
  const { ranks, capacity, train } = job;
  const isRead = (place: number): boolean => place === 0 || Math.floor(place / capacity) % ranks.size === ranks.rank;
  return Promise.all(indicesOfStep(job, done).map((index, place) => (isRead(place) ? train.read(index) : undefined)));
}

/** An adapter that the run starts from has its own shape, which a flag may repeat but not change. */
function loraOf({ lora }: ModelSource, settings: Settings): LoraConfig | undefined {
  const {
    loraR: rank,
    loraAlpha: alpha,
    loraTargets: targets,
    loraDropout: dropout,
    loraInit: init,
    loraRslora: rslora,
  } = settings;
  if (lora) {
    const shape = {
      loraR: [rank, lora.rank],
      loraAlpha: [alpha, lora.alpha],
      loraInit: [init, lora.init],
      loraRslora: [rslora, lora.rslora],
      loraTargets: [targets, lora.targets],
    };
    const text = (value: unknown): string => [value].flat().sort().join(",");
    for (const [key, [given, own]] of Object.entries(shape)) {
      if (given !== undefined && text(given) !== text(own))
        throw new InputError(`${flagOf(key)} is ${text(given)}, but the adapter's is ${text(own)}.`);
    }
    return { ...lora, dropout: dropout ?? lora.dropout };
  }
  if (rank)
    return {
      rank,
      alpha: alpha ?? 2 * rank,
      targets: targets ?? ["all-linear"],
      dropout: dropout ?? 0,
      init: init ?? "default",
      rslora: rslora ?? false,
    };
  const idle =
    rank === undefined &&
    Object.entries(settings).find(([key, value]) => key.startsWith("lora") && value !== undefined);
  if (idle) throw new InputError(`${flagOf(idle[0])} needs --lora-r, which turns LoRA on.`);
  if (settings.quantize)
    throw new InputError(
      "--quantize is for frozen weights, and this run trains them all. Add --lora-r, or leave it out.",
    );
  return undefined;
}

function checkVocabulary(source: ModelSource, { vocabSize, model }: Settings): ModelSource {
  const own = configOf(source).vocabSize;
  if (vocabSize === undefined || vocabSize === own) return source;
  throw new InputError(`--vocab-size is for fresh weights. ${model} has a vocabulary of ${own}.`);
}

/** Fresh weights take their tokenizer and vocabulary from the run. */
async function fitFresh(
  source: ModelSource,
  settings: Settings,
  files: ByteSource[],
  signal?: AbortSignal,
): Promise<ModelSource> {
  const json = { ...source.json };
  const tokenizer = source.tokenizer ?? (files.every(isTokenFile) ? undefined : byteTokenizer());
  json.vocab_size = settings.vocabSize ?? json.vocab_size ?? tokenizer?.vocabSize;
  json.vocab_size ??= await idsNeeded(
    await openCorpus(files, { tokenDtype: settings.tokenDtype, vocabSize: 2 ** 32, signal }),
    signal,
  );
  // Left out, these would get the family's defaults, which mean other tokens here.
  json.bos_token_id = tokenizer ? (tokenizer.bosId ?? null) : (json.bos_token_id ?? null);
  json.eos_token_id = tokenizer ? (tokenizer.eosId ?? null) : (json.eos_token_id ?? null);
  if (tokenizer) json.pad_token_id = null;
  return { ...source, json, tokenizer };
}

async function idsNeeded(tokens: TokenSource, signal?: AbortSignal): Promise<number> {
  let largest = 255;
  for (let start = 0, step = 2 ** 20; start < tokens.length; start += step) {
    signal?.throwIfAborted();
    const ids = await tokens.read(start, Math.min(step, tokens.length - start));
    for (let i = 0; i < ids.length; i++) largest = Math.max(largest, ids[i]);
    if (largest >= MAX_VOCABULARY)
      throw new InputError(`${tokens.name} holds the id ${largest}. Is --token-dtype right?`);
  }
  return largest + 1;
}
