// A run folder's own files: run.json, which says what is trained and how, and metrics.jsonl.

import { z } from "zod";
import { InputError } from "../../errors.ts";
import { Checksum } from "../../io/checksum.ts";
import { joinPath, readChunks, type Store } from "../../io/store.ts";
import { jsonText, readJson } from "../../io/text.ts";
import { MAX_CONFIG_BYTES } from "../../limits.ts";
import type { Metrics } from "../../trainers/meter.ts";
import { checkCheckpointFormat, checkpointPath, checkpointSteps } from "./checkpoints.ts";
import { checkFormat, FORMAT_VERSION } from "./format.ts";

export const RUN_FILE = "run.json";
export const METRICS_FILE = "metrics.jsonl";
export const REFERENCE_FILE = "reference.safetensors";
export const FINAL_FOLDER = "final";
export const BASE_FOLDER = "base";
export const INPUTS_FOLDER = "inputs";

/** By setting, in snake_case. */
const NAMES = z.record(z.string(), z.array(z.string()));

const METRICS = z.record(z.string(), z.number().catch(Number.NaN));

const RECORD = z.object({
  format_version: z.literal(FORMAT_VERSION),
  /** The version of shadergrad that last trained it. */
  release: z.string().optional(),
  /** When the run first started, as ISO 8601. */
  created: z.string().optional(),
  /** What the user's own task is called, if the run has one. It is only shown, never opened. */
  own_task: z.string().optional(),
  /** Every setting, with keys in snake_case. A path that starts with "./" lies in the run folder, wherever that now is. */
  config: z.record(z.string(), z.unknown()),
  /** What the inputs were called before they were copied into the run folder. These are only shown, never opened. */
  copied_from: NAMES.optional(),
  /** The inputs that stayed behind when the run came here. The user must name them again. */
  missing: NAMES.optional(),
  total_steps: z.int(),
  /** The global batch size. It stays when the number of GPUs changes. */
  rows_per_step: z.int().positive(),
  graph_hash: z.string(),
  /** Of the content behind each setting that is a path. */
  fingerprints: z.object({
    model: z.string(),
    train_data: z.string(),
    val_data: z.string().nullable(),
    ref_model: z.string().optional(),
  }),
  /** By Hub id: the commit that the run began with, and keeps. By URL: a hash of the content. */
  commits: z.record(z.string(), z.string()).optional(),
  /** The version of the rules that turn files into rows. Release 0.1 has none. */
  data_version: z.int().optional(),
  /** `val_split` holds out the data's last rows, as in release 0.1, and not random ones. */
  val_split_at_end: z.boolean().optional(),
  /** Today, for chat templates that write the date: YYYY-MM-DD. It stays, so that the rows do. */
  date: z.string().optional(),
  /** What its checkpoints are marked with, where that no longer follows from the fingerprints. */
  mark: z.string().optional(),
  /** What the run chose to fit the GPU's memory, for the settings that the user left to it. `config` has their defaults. */
  fit: z
    .object({ batch_size: z.int().positive(), eval_batch_size: z.int().positive(), grad_checkpoint: z.boolean() })
    .partial()
    .optional(),
  adapter: z.string(),
  tuning: z.record(z.string(), z.string()),
  /** The evaluation before step 1. Release 0.1 has none. */
  initial_metrics: METRICS.optional(),
  /** Present once final/ holds the run's result. */
  outcome: z.object({ step: z.int(), metrics: METRICS.optional() }).optional(),
});

const LINE = z.object({ step: z.int() }).catchall(z.number().catch(Number.NaN));

export type RunRecord = Omit<z.infer<typeof RECORD>, "format_version">;

/** Undefined if the folder holds no run. */
export async function readRunRecord(store: Store, run: string): Promise<RunRecord | undefined> {
  const path = joinPath(run, RUN_FILE);
  if (!(await store.kind(path))) return undefined;
  const json = await readJson(await store.open(path));
  checkFormat(json, path);
  const { data, error } = RECORD.safeParse(json);
  if (!data)
    throw new InputError(`${path} is damaged, or not shadergrad's: "${error.issues[0].path.join(".")}" is wrong.`);
  return data;
}

/** What a checkpoint is marked with, so that one from another run is not taken for this one's. */
export function runMark({ mark, fingerprints, config }: RunRecord): string {
  if (mark) return mark;
  return new Checksum()
    .update(JSON.stringify([fingerprints.model, fingerprints.train_data, config.seed, config.lr]))
    .hex()
    .slice(0, 16);
}

export function recordText(record: RunRecord): string {
  return jsonText({ format_version: FORMAT_VERSION, ...record });
}

export function writeRunRecord(store: Store, run: string, record: RunRecord): Promise<void> {
  return store.write(joinPath(run, RUN_FILE), recordText(record));
}

/** For a run folder, its result or else its newest checkpoint. Any other folder is returned as it is. */
export async function modelFolderOf(store: Store, folder: string): Promise<string> {
  const found = await newestWeights(store, folder);
  await checkCheckpointFormat(store, found);
  return found;
}

async function newestWeights(store: Store, folder: string): Promise<string> {
  const record = (await store.kind(joinPath(folder, METRICS_FILE))) ? await readRunRecord(store, folder) : undefined;
  if (!record) return folder;
  if (record.outcome && (await store.kind(joinPath(folder, FINAL_FOLDER)))) return joinPath(folder, FINAL_FOLDER);
  const [newest] = await checkpointSteps(store, folder);
  if (newest === undefined) throw new InputError(`The run in ${folder} has no checkpoint yet.`);
  return checkpointPath(folder, newest);
}

export function logMetrics(store: Store, run: string, step: number, metrics: Metrics): Promise<void> {
  return store.append(joinPath(run, METRICS_FILE), `${JSON.stringify({ step, ...metrics })}\n`);
}

/** The lines of metrics.jsonl, without any that are damaged. JSON writes a number that is not finite as null. */
export async function readMetrics(store: Store, run: string): Promise<Metrics[]> {
  const lines: Metrics[] = [];
  for await (const line of metricLines(store, run)) lines.push(line);
  return lines;
}

/** Drops the lines that a resumed run will write again, and any that are damaged. */
export async function rewindMetrics(store: Store, run: string, step: number, evaluatedStep: number): Promise<void> {
  let text = "";
  for await (const line of metricLines(store, run)) {
    const isEvaluation = Object.keys(line)[1]?.startsWith("eval_");
    if (line.step <= (isEvaluation ? evaluatedStep : step)) text += `${JSON.stringify(line)}\n`;
  }
  await store.write(joinPath(run, METRICS_FILE), text);
}

/** A kill cuts the last line short, and a power cut can leave zeros or worse. Neither must keep a run from resuming. */
async function* metricLines(store: Store, run: string): AsyncIterable<Metrics> {
  const path = joinPath(run, METRICS_FILE);
  if (!(await store.kind(path))) return;
  const decoder = new TextDecoder();
  let rest = "";
  for await (const chunk of readChunks(await store.open(path))) {
    const lines = decoder.decode(chunk, { stream: true }).split("\n");
    if (rest.length < MAX_CONFIG_BYTES) lines[0] = rest + lines[0];
    rest = lines.pop() as string;
    yield* lines.flatMap(parseLine);
  }
  yield* parseLine(rest);
}

function parseLine(line: string): Metrics[] {
  try {
    return [LINE.parse(JSON.parse(line))];
  } catch {
    return [];
  }
}
