// Where a run starts: in which folder, with which settings, and from which checkpoint.

import { InputError } from "../errors.ts";
import { Checksum } from "../io/checksum.ts";
import { AS_IN_RELEASE_1 } from "../io/encodings.ts";
import { commitFolder } from "../io/folders.ts";
import type { Host } from "../io/host.ts";
import { joinPath, readChunks, type Store } from "../io/store.ts";
import { graphHash } from "../trainers/loop.ts";
import { override, type Settings } from "./config/config.ts";
import { givenOptions, optionName, snakeCase } from "./config/options.ts";
import { RUN_SCHEMA } from "./config/schema.ts";
import { type CheckpointState, checkpointPath, checkpointSteps, verifyCheckpoint } from "./folder/checkpoints.ts";
import { portableName } from "./folder/copies.ts";
import { NewerFormat, RELEASE } from "./folder/format.ts";
import {
  BASE_FOLDER,
  FINAL_FOLDER,
  METRICS_FILE,
  RUN_FILE,
  type RunRecord,
  readRunRecord,
  writeRunRecord,
} from "./folder/run-folder.ts";
import { INPUT_KEYS, namesOf, placeOf, recordedPath } from "./copy-inputs.ts";
import type { Job, JobKind } from "./setup.ts";
import { BUILT_IN_KIND } from "./built-in.ts";
import { nameOfBlob } from "./data-files.ts";

/** Settings that decide the weights. Paths are compared by content instead, and the batch by its total. */
const FIXED: readonly (keyof Settings)[] = [
  ...(["task", "seed", "valSplit", "seqLen", "documentMask", "shuffle", "dropout"] as const),
  ...(["lr", "schedule", "warmupSteps", "warmupRatio", "minLr", "numCycles", "noamDModel"] as const),
  ...(["optimizer", "adamBeta1", "adamBeta2", "adamEps", "weightDecay", "gradClip"] as const),
  ...(["loraR", "loraAlpha", "loraTargets", "loraDropout", "loraInit", "loraRslora", "quantize"] as const),
  ...(["beta", "lossType", "labelSmoothing", "trainVision"] as const),
  ...(["minDuration", "maxDuration", "specAugment", "ctcWeight"] as const),
];

export interface Start {
  readonly config: Settings;
  readonly out: string;
  /** The run that is continued. If it is not `out`, it is copied there first. */
  readonly from?: { readonly folder: string; readonly record: RunRecord; readonly step?: number };
}

/** Reads, and changes nothing. With `resume: PATH`, the settings that are not given are that run's. */
export async function resolveRun(host: Host, given: Partial<Settings>, kind = BUILT_IN_KIND): Promise<Start> {
  const { store } = host;
  const { resume = "auto" } = given;
  if (resume === "auto" || resume === "never") {
    const config = kind.resolve(given);
    const out =
      config.out ?? freshFolder(kind.ownTask ? portableName(kind.ownTask).replace(/\.\w+$/, "") : config.task);
    const record = await recordIn(store, out);
    if (record && resume === "never")
      throw new InputError(`${out} already holds a run. Choose another \`out\`, or resume it.`);
    if (!record) return { config, out };
    checkSameKind(record, out, kind);
    return { config: { ...config, ...(!given.encoding && encodingIn(record)) }, out, from: { folder: out, record } };
  }

  const { folder, step } = runFolderOf(resume);
  const record = await readRunRecord(store, folder);
  if (!record || !(await store.kind(resume)))
    throw new InputError(`\`resume\`: ${resume} is not a run folder or a checkpoint in one.`);
  checkSameKind(record, folder, kind);
  checkNothingMissing(record, folder, given);
  const saved = savedConfig(record, folder);
  const config = kind.resolve(override({ ...saved, out: folder }, given));
  const absolute = host.absolute ?? ((path: string) => path.replace(/\/+$/, ""));
  const out = absolute(config.out as string) === absolute(folder) ? folder : (config.out as string);
  if (out !== folder && (await recordIn(store, out))) {
    throw new InputError(`${out} already holds a run. To continue that one, use \`resume: ${out}\`.`);
  }
  const [newest] = await checkpointSteps(store, folder);
  if (out === folder && step !== undefined && step < newest) {
    throw new InputError(
      `Going back to step ${step} would overwrite the later steps in ${folder}. Give a new \`out\` to branch off.`,
    );
  }
  return { config, out, from: { folder, record, step } };
}

/** `resume` names a run folder, or a checkpoint in one. */
export function runFolderOf(resume: string): { folder: string; step?: number } {
  const [, parent, digits] = /^(.*?)[/\\]?checkpoint-(\d{7,})[/\\]*$/.exec(resume) ?? [];
  return digits ? { folder: parent || ".", step: Number(digits) } : { folder: resume };
}

function freshFolder(task: string): string {
  const time = new Date()
    .toISOString()
    .replace(/[-:]|\..*/g, "")
    .replace("T", "-");
  return `runs/${task}-${time}-${Math.random().toString(36).slice(2, 6)}`;
}

async function recordIn(store: Store, out: string): Promise<RunRecord | undefined> {
  if ((await store.kind(out)) === "file") throw new InputError(`\`out\`: ${out} is a file, where a folder is needed.`);
  const record = await readRunRecord(store, out);
  const weights = (await store.list(out)).find((name) => /model.*\.safetensors$/.test(name));
  if (weights)
    throw new InputError(`${out} holds a model (${weights}), and cannot also be a run folder. Choose another \`out\`.`);
  const taken = (await store.list(out)).find(
    (name) => [FINAL_FOLDER, BASE_FOLDER, METRICS_FILE].includes(name) || /^checkpoint-\d+$/.test(name),
  );
  if (!record && taken)
    throw new InputError(
      `${out} has ${taken} but no ${RUN_FILE}, and a run would overwrite it. Choose another \`out\`.`,
    );
  return record;
}

/** A run folder may be someone else's, so no code is ever run because it names it. */
function checkSameKind({ own_task: before }: RunRecord, folder: string, { ownTask }: JobKind): void {
  if (before !== undefined && ownTask === undefined) {
    throw new InputError(
      `The run in ${folder} trains a task of its own (${before}), and a run folder holds no code.\n` +
        `To continue it, name that file again: runner run TASK.mjs --resume ${folder}`,
    );
  }
  if (before === undefined && ownTask !== undefined)
    throw new InputError(`The run in ${folder} trains a built-in task, not ${ownTask}. Choose another \`out\`.`);
}

function checkNothingMissing({ missing = {} }: RunRecord, folder: string, given: Partial<Settings>): void {
  const keys = INPUT_KEYS.filter((key) => missing[snakeCase(key)] && !given[key]);
  if (keys.length === 0) return;
  const lines = keys.map((key) => `  ${optionName(key)} was ${missing[snakeCase(key)].join(" ")}\n`);
  throw new InputError(
    `The run in ${folder} came without some of its inputs:\n${lines.join("")}` +
      'To continue it, name them again. A zip from "runner pack" has them inside.',
  );
}

/** A run reads its files as it always has. Before `encoding` was recorded, that was by a guess. */
function encodingIn({ own_task, config }: RunRecord): { encoding?: string } {
  return own_task === undefined ? { encoding: String(config.encoding ?? AS_IN_RELEASE_1) } : {};
}

/** The settings as run.json spells them. One that it lacks is newer than the run, so its default must change nothing. */
export function recordedConfig(record: RunRecord, folder: string): Settings {
  const { release = RELEASE } = record;
  try {
    return RUN_SCHEMA.parse(
      givenOptions(RUN_SCHEMA, { ...record.config, ...encodingIn(record) }, joinPath(folder, RUN_FILE)),
    );
  } catch (error) {
    if (!(error instanceof InputError) || release === RELEASE) throw error;
    throw new InputError(
      `${error.message}\nThe run comes from shadergrad ${release}, and this is ${RELEASE}. Upgrade it.`,
    );
  }
}

/** The same, with paths that lead to where the folder is now. */
export function savedConfig(record: RunRecord, folder: string): Settings {
  const config = recordedConfig(record, folder);
  const resolved = INPUT_KEYS.filter((key) => config[key]).map((key) => {
    const paths = namesOf(config, key).map((path) => (path.startsWith("./") ? joinPath(folder, path.slice(2)) : path));
    return [key, Array.isArray(config[key]) ? paths : paths[0]];
  });
  return { ...config, ...Object.fromEntries(resolved) };
}

/** Without the settings that hold for one start only. */
export function configEntries({ out, resume, profile, selfTest, ...config }: Partial<Settings>): RunRecord["config"] {
  return Object.fromEntries(Object.entries(config).map(([key, value]) => [snakeCase(key), value]));
}

/** The run.json of the job in the folder `run`, before a device is known. */
export async function recordOf(job: Job, host: Host, run: string): Promise<RunRecord> {
  const applies = (key: string): boolean => key in job.kind.schema.shape;
  const config = configEntries(Object.fromEntries(Object.entries(job.config).filter(([key]) => applies(key))));
  for (const key of INPUT_KEYS.filter(applies)) {
    const value = job.config[key];
    const paths = await Promise.all(
      [value ?? []].flat().map(async (input) => {
        if (input instanceof Blob) return nameOfBlob(input);
        return (await placeOf(host, key, input)) === "store" ? recordedPath(host, run, input) : input;
      }),
    );
    config[snakeCase(key)] = Array.isArray(value) ? paths : paths[0];
  }
  return {
    release: RELEASE,
    own_task: job.kind.ownTask,
    config,
    total_steps: job.schedule.totalSteps,
    rows_per_step: job.rowsPerStep,
    graph_hash: graphHash(job),
    fingerprints: {
      model: await job.fingerprint(),
      train_data: job.train.fingerprint,
      val_data: job.validation?.fingerprint ?? null,
    },
    adapter: "",
    tuning: {},
  };
}

/** What a checkpoint is marked with, so that one from another run is not taken for this one's. */
export function jobMark({ fingerprints, config }: RunRecord): string {
  return new Checksum()
    .update(JSON.stringify([fingerprints.model, fingerprints.train_data, config.seed, config.lr]))
    .hex()
    .slice(0, 16);
}

/** Whether final/ already is what these settings ask for. */
export function isFinished({ out, from }: Start, { config, schedule }: Job): boolean {
  if (from?.folder !== out || !from.record.outcome || from.record.total_steps !== schedule.totalSteps) return false;
  const before = savedConfig(from.record, out);
  return (["loadBest", "bestMetric", "exportDtype", "patience", "minDelta"] as const).every(
    (key) => before[key] === config[key],
  );
}

export function checkSameJob({ from }: Start, { config, kind }: Job, now: RunRecord): void {
  if (!from) return;
  const { folder, record } = from;
  const before = savedConfig(record, folder);
  const rows = ({ batchSize, gradAccum }: Settings): number => batchSize * gradAccum;
  const changes = FIXED.filter((key) => `${before[key] || 0}` !== `${config[key] || 0}`).map(
    (key) => `${optionName(key)} was ${before[key] ?? "not set"}, and is now ${config[key] ?? "not set"}`,
  );
  // The run keeps its rows a step in any case. Either the flags are as they were, or they come to the same total.
  if (rows(before) !== rows(config) && rows(config) * config.gpus !== record.rows_per_step)
    changes.push(`\`batchSize\` x \`gradAccum\` was ${rows(before)}, and is now ${rows(config)}`);
  if (now.total_steps < record.total_steps && changes.length === 0) {
    changes.push(`\`maxSteps\` or \`epochs\` came to ${record.total_steps} steps, and now to only ${now.total_steps}`);
  }
  // The graph is all that is known of a user's own loss. It names our kernels too, so it is compared only within a release.
  const hasOtherLoss = kind.ownTask && record.release === now.release && record.graph_hash !== now.graph_hash;
  for (const [key, fingerprint] of Object.entries(record.fingerprints)) {
    const isSame = fingerprint === now.fingerprints[key as keyof RunRecord["fingerprints"]];
    if (isSame && !(key === "model" && hasOtherLoss)) continue;
    const what = kind.changes?.[key] ?? `${optionName(key)} has other content`;
    const reading = (["columns", "systemPrompt", "chatTemplate"] as const).filter(
      (name) => before[name] || config[name],
    );
    changes.push(
      key === "model" || reading.length === 0 ? what : `${what}, or another ${reading.map(optionName).join(" or ")}`,
    );
  }
  if (changes.length === 0) return;
  throw new InputError(
    `${folder} holds another job:\n${changes.map((change) => `  ${change}\n`).join("")}` +
      `To continue that job, give \`resume: ${folder}\` with its own files and settings. To start this one, give another \`out\`.`,
  );
}

/** What `checkSameJob` could not check. */
export function notesOnUpgrade(before: RunRecord | undefined, now: RunRecord): string[] {
  if (!before?.own_task || before.graph_hash === now.graph_hash) return [];
  return [`This run comes from another release, so a change to the loss of ${now.own_task} would go unnoticed.`];
}

/** The newest checkpoint that is whole, and a note on each newer one that is not. */
export async function findCheckpoint(
  store: Store,
  { from }: Pick<Start, "from">,
): Promise<{ state?: CheckpointState; notes: string[] }> {
  const notes: string[] = [];
  if (!from) return { notes };
  for (const step of from.step === undefined ? await checkpointSteps(store, from.folder) : [from.step]) {
    try {
      return { state: await verifyCheckpoint(store, from.folder, step, jobMark(from.record)), notes };
    } catch (error) {
      if (!(error instanceof InputError) || error instanceof NewerFormat) throw error;
      notes.push(`Skipped the checkpoint of step ${step}: ${error.message}`);
    }
  }
  if (notes.length === 0 && from.record.outcome) {
    throw new InputError(
      `${from.folder} has finished, and has no checkpoint left to go on from.\nTo start a new run from its result, give it as \`model\`, with another \`out\`.`,
    );
  }
  if (notes.length === 0) return { notes };
  throw new InputError(`${from.folder} has no whole checkpoint to resume from.\n${notes.join("\n")}`);
}

/** Copies a run into `out`, as it was at the last of `steps`, with those checkpoints. */
export async function branchRun(
  store: Store,
  { out, from }: Start,
  record: RunRecord,
  steps: readonly number[],
): Promise<void> {
  if (!from || from.folder === out) return;
  const copy = async (source: string, target: string, name: string): Promise<void> =>
    store.write(joinPath(target, name), readChunks(await store.open(joinPath(source, name)), 2 ** 22));
  await writeRunRecord(store, out, record);
  if (await store.kind(joinPath(from.folder, METRICS_FILE))) await copy(from.folder, out, METRICS_FILE);
  for (const step of (await checkpointSteps(store, from.folder)).filter((other) => steps.includes(other))) {
    const source = checkpointPath(from.folder, step);
    await commitFolder(store, checkpointPath(out, step), async (target) => {
      for (const name of await store.list(source)) await copy(source, target, name);
    });
  }
}
