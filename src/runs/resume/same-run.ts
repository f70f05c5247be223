// The check that a resumed run is still the same one.

import { findFiles } from "../../data/datasets/files.ts";
import { InputError } from "../../errors.ts";
import type { Host } from "../../host.ts";
import { checksumOfFiles } from "../../io/checksum.ts";
import { type ByteSource, blobSource, joinPath } from "../../io/store.ts";
import { isJsonObject } from "../../io/text.ts";
import { learningRate } from "../../optim/schedules.ts";
import type { Settings } from "../config/config.ts";
import { optionName } from "../config/options.ts";
import { checkpointSteps } from "../folder/checkpoints.ts";
import { RUN_FILE, type RunRecord } from "../folder/run-folder.ts";
import { isCarried, namesOf } from "../portable/input-names.ts";
import type { ResolvedRun } from "../setup.ts";
import { type RunInputs, warmupOf } from "../setup.ts";
import { recordedConfig, savedConfig } from "./saved-config.ts";

/** Settings that decide the weights. Paths are compared by content instead, and the batch by its total. */
const FIXED: readonly (keyof Settings)[] = [
  ...(["task", "seed", "valSplit", "seqLen", "documentMask", "shuffle", "chat", "dropout"] as const),
  ...(["lr", "schedule", "warmupSteps", "warmupRatio", "minLr", "numCycles", "noamDModel"] as const),
  ...(["optimizer", "adamBeta1", "adamBeta2", "adamEps", "weightDecay", "gradClip"] as const),
  ...(["loraR", "loraAlpha", "loraTargets", "loraDropout", "loraInit", "loraRslora", "quantize"] as const),
  ...(["beta", "lossType", "labelSmoothing", "trainVision"] as const),
  ...(["simpoGamma", "desirableWeight", "undesirableWeight", "numGenerations", "maxCompletionLength"] as const),
  ...(["temperature", "numIterations", "epsilon", "epsilonHigh", "scaleRewards"] as const),
  ...(["minDuration", "maxDuration", "specAugment", "ctcWeight"] as const),
];

/** Settings that decide the rows. The rows' fingerprint covers them, unless the rows were corrected. */
const READING = ["columns", "systemPrompt", "encoding"] as const;

export async function checkSameRun(
  host: Host,
  { setup, from }: ResolvedRun,
  { config }: RunInputs,
  now: RunRecord,
): Promise<void> {
  if (!from) return;
  const { folder, record } = from;
  const before = savedConfig(record, folder);
  const rows = ({ batchSize, gradAccum }: Settings): number => batchSize * gradAccum;
  const isCorrected = hasCorrectedRows(record, now);
  const changes = [...FIXED, ...(isCorrected ? READING : [])]
    .filter((key) => shown(before[key] || undefined) !== shown(config[key] || undefined))
    .map((key) => `${optionName(key)} was ${shown(before[key])}, and is now ${shown(config[key])}`);
  if (before.reward !== now.config.reward)
    changes.push(`\`reward\` was ${before.reward}, and is now ${now.config.reward}`);
  if (isCorrected) changes.push(...(await otherFiles(host, from, before, config)));
  // The run keeps its global batch size in any case. Either the options are as they were, or they come to the same total.
  if (rows(before) !== rows(config) && rows(config) * config.gpus !== record.rows_per_step)
    changes.push(`\`batchSize\` x \`gradAccum\` was ${rows(before)}, and is now ${rows(config)}`);
  const reached = from.step ?? (await checkpointSteps(host.store, folder))[0] ?? record.outcome?.step ?? 0;
  if (now.total_steps < reached && changes.length === 0)
    changes.push(`it has reached step ${reached}, and \`maxSteps\` or \`epochs\` now come to only ${now.total_steps}`);
  // The graph is all that is known of a user's own loss. It names our kernels too, so it is compared only within a release.
  const hasOtherLoss = setup.customName && record.release === now.release && record.graph_hash !== now.graph_hash;
  const { ref_model: reference, ...fingerprints } = record.fingerprints;
  if (reference !== now.fingerprints.ref_model) changes.push("the reference model (`refModel`) is another");
  for (const [key, fingerprint] of Object.entries(fingerprints)) {
    const isSame = fingerprint === now.fingerprints[key as keyof RunRecord["fingerprints"]];
    if (key === "model" ? isSame && !hasOtherLoss : isSame || isCorrected) continue;
    const what = setup.changes[key] ?? `${optionName(key)} has other content`;
    const reading = (["columns", "systemPrompt", "chatTemplate"] as const).filter(
      (name) => before[name] || config[name],
    );
    changes.push(
      key === "model" || reading.length === 0 ? what : `${what}, or another ${reading.map(optionName).join(" or ")}`,
    );
  }
  if (changes.length === 0) return;
  throw new InputError(
    `${folder} holds another run:\n${changes.map((change) => `  ${change}\n`).join("")}` +
      `To continue that run, give \`resume: ${folder}\` with its own files and settings. To start this one, give another \`out\`.`,
  );
}

/** A column that earlier rules passed over may have to be dropped by name today, so `NAME=none` is left out. */
function shown(setting: unknown): string {
  if (!isJsonObject(setting)) return `${setting ?? "not set"}`;
  const pairs = Object.entries(setting).filter(([, theirs]) => theirs !== "none");
  return pairs.map((pair) => pair.join("=")).join() || "not set";
}

/** Whether the rows differ from those of a run that read its files by earlier rules. */
function hasCorrectedRows({ own_task, data_version, fingerprints }: RunRecord, now: RunRecord): boolean {
  const isSame = (["train_data", "val_data"] as const).every((key) => fingerprints[key] === now.fingerprints[key]);
  return !isSame && own_task === undefined && data_version !== now.data_version;
}

/**
 * A run records its rows, not its files. So once the rows differ, the files are known only by run.json: they must be
 * the ones that it names, or have their content, and those must be older than it. Copies inside the run have no date.
 */
async function otherFiles(
  { store, modified, absolute = (path) => path }: Host,
  { folder, record }: NonNullable<ResolvedRun["from"]>,
  before: Settings,
  config: Settings,
): Promise<string[]> {
  const runFile = joinPath(folder, RUN_FILE);
  const filesAt = (path: string): Promise<string[]> => findFiles(store, path, () => true).catch(() => []);
  const contentOf = async (inputs: (string | Blob)[]): Promise<string> => {
    const files: ByteSource[] = [];
    for (const input of inputs) {
      if (input instanceof Blob) files.push(blobSource("", input));
      else for (const path of await filesAt(input)) files.push(await store.open(path));
    }
    return checksumOfFiles(files);
  };
  const changes: string[] = [];
  for (const key of ["trainData", "valData", "chatTemplate"] as const) {
    const [paths, given] = [namesOf(before, key), [config[key] ?? []].flat()];
    const places = (inputs: unknown[]): string => inputs.map((input) => absolute(`${input}`)).join();
    if (places(paths) !== places(given) && (await contentOf(paths)) !== (await contentOf(given)))
      changes.push(`${optionName(key)} has other files than ${runFile} names. If they have only moved, correct it`);
    for (const path of namesOf(recordedConfig(record, folder), key)) {
      if (!modified || isCarried(path)) continue;
      // A folder's own date shows that a file has left it.
      for (const file of [...(await filesAt(path)), ...((await store.kind(path)) === "folder" ? [path] : [])]) {
        if ((await modified(file)) <= (await modified(runFile))) continue;
        changes.push(`${file} was written after ${runFile}. If its content is as it was, run: touch ${runFile}`);
        break;
      }
    }
  }
  return changes;
}

/** What is different about a run that goes on from `step`. */
export function notesOnResume(
  before: RunRecord | undefined,
  now: RunRecord,
  { config, schedule }: RunInputs,
  step: number,
): string[] {
  if (!before) return [];
  const notes: string[] = [];
  if (before.own_task && before.graph_hash !== now.graph_hash)
    notes.push(`This run comes from another release, so a change to the loss of ${now.own_task} would go unnoticed.`);
  if (hasCorrectedRows(before, now)) {
    const kept = config.valSplit > 0 ? " It keeps the rows that it held out." : "";
    notes.push(
      `This run began in a release that read its data differently. It goes on with the corrected rows.${kept}`,
    );
  }
  const [was, is] = [before.total_steps, now.total_steps];
  if (was !== is && step > 0 && step < is) {
    const last = learningRate({ ...schedule, totalSteps: was, warmupSteps: warmupOf(config, was) }, step - 1);
    const [from, to] = [last, learningRate(schedule, step)].map((rate) => rate.toExponential(2));
    const change = from === to ? `stays at ${to}` : `goes from ${from} to ${to}`;
    notes.push(
      `The run had ${was} steps, and now has ${is}. The schedule spans them all, so after step ${step} the learning rate ${change}.`,
    );
  }
  return notes;
}
