// The worker's side of the Runs view and of the hand-off.

import type { Context } from "../../../src/browser/internal.ts";
import { InputError } from "../../../src/errors.ts";
import { blobSource, joinPath, openZip, type Progress, readChunks, reporting } from "../../../src/io/index.ts";
import { openArchive, unpackRun } from "../../../src/runs/index.ts";
import { promptForm } from "../chat/jobs.ts";
import { isStage } from "../train/stages.ts";
import { annotate, readAnnotations, readCompletions, readSamples } from "./annotations.ts";
import { type Checksums, checksumsOf } from "./inputs.ts";
import { describeRun, fileNameOf, type RunDetails, type RunSummary } from "./summary.ts";
import { type Download, zipOf } from "./zips.ts";

export type { Download, RunDetails, RunSummary };

/** In characters. A longer prompt would be slow to sample from, and to read. */
const LONGEST_PROMPT = 200;
const RUNS = "runs";

/** A link can name any folder, and a run.json deeper inside an opened run has not been checked. */
function isRun(host: Context["host"], folder: string): boolean {
  return /^\/runs\/[^/]+$/.test(host.absolute(folder));
}

/** Newest first. */
export async function listRuns({ host }: Context): Promise<RunSummary[]> {
  const runs: RunSummary[] = [];
  for (const name of await host.store.list(RUNS)) {
    if (name.startsWith(".")) continue;
    const { metrics, ...summary } = await describeRun(host, joinPath(RUNS, name));
    runs.push(summary);
  }
  return runs.sort((a, b) => b.created.localeCompare(a.created));
}

/** With its metrics, samples and newest completions. */
export async function readRun({ host }: Context, folder: string): Promise<RunDetails | undefined> {
  const { store } = host;
  if (!isRun(host, folder) || !(await store.kind(folder))) return undefined;
  const run = await describeRun(host, folder);
  return {
    ...run,
    samples: await readSamples(store, folder, run.step),
    completions: await readCompletions(store, folder),
  };
}

export async function removeRun({ host }: Context, folder: string): Promise<void> {
  if (!isRun(host, folder)) throw new InputError(`${folder} is not a run.`);
  await host.removeFolder(folder);
}

/** Only the title changes, so the run may be training, and links to it stay right. An empty title is its folder's name. */
export async function renameRun({ host }: Context, folder: string, title: string): Promise<void> {
  if (!isRun(host, folder) || !(await host.store.kind(folder))) throw new InputError(`There is no run ${folder}.`);
  const release = host.store.claim(folder);
  await annotate(host.store, folder, { title }).finally(release);
}

/** Tries to store each run that is only in memory. True if one was stored. */
export async function keepRuns({ host: { store } }: Context): Promise<boolean> {
  let stored = false;
  for (const name of await store.list(RUNS)) {
    const folder = joinPath(RUNS, name);
    if (name.startsWith(".") || (await store.isKept(folder))) continue;
    await store.keep(folder);
    if (await store.isKept(folder)) stored = true;
  }
  return stored;
}

export function refusalOf({ host }: Context, folder = RUNS) {
  return host.store.refusalOf(folder);
}

export function inputChecksums({ host }: Context, folders: readonly string[]): Promise<Checksums[]> {
  return Promise.all(folders.map((folder) => checksumsOf(host.store, folder)));
}

export async function promptsOfRun(context: Context, folder: string): Promise<string[]> {
  return (await promptForm(context, folder)).prompts.filter((prompt) => prompt.length <= LONGEST_PROMPT);
}

/** Reports its progress. The last value is the zip. */
export async function* downloadRun(
  { host, signal }: Context,
  folder: string,
  what: Download,
): AsyncGenerator<Progress | File> {
  yield yield* reporting(signal, (watch) => zipOf(host, folder, what, watch));
}

/** What came of opening a run. One that names another site is not kept until the visitor has agreed to that. */
export type Arrival = { title: string } | { remote: readonly string[] };

/** `files` is one zip, or the files of a picked run folder. Reports its progress. The last value is the outcome. */
export async function* importRun(
  { host, signal }: Context,
  files: readonly File[],
  allowRemote: boolean,
): AsyncGenerator<Progress | Arrival> {
  if (files.length === 0) throw new InputError("That folder is empty.");
  const [top] = files[0].webkitRelativePath.split("/");
  const name = top || files[0].name;
  const entries = top
    ? files.map((file) => ({
        name: file.webkitRelativePath,
        size: file.size,
        chunks: () => readChunks(blobSource(file.name, file), 2 ** 22),
      }))
    : await openZip(blobSource(name, files[0]));
  const archive = await openArchive(host, name, entries);
  if (archive.remote.length > 0 && !allowRemote) return yield { remote: archive.remote };

  // The step that a download is named with will not stay true.
  const stem = name.replace(/(?<=.)(-step-\d+(-\d+| ?\(\d+\))?)?(\.zip)?$/i, "");
  const wanted = joinPath(RUNS, fileNameOf(stem, "run"));
  let folder = wanted;
  for (let copy = 2; (await host.store.kind(folder)) || (await host.isLocked(folder)); copy++)
    folder = `${wanted}-${copy}`;
  const unlock = await host.lock(folder);
  try {
    yield* reporting(signal, (watch) => unpackRun(host.store, archive, folder, watch));
    await adopt(host, folder, stem, String(archive.record.config.task));
  } finally {
    await unlock();
  }
  yield { title: (await describeRun(host, folder)).title };
}

/** Gives a run that has arrived a title that no other has here. `stem` is the name of its zip or folder. */
async function adopt({ store }: Context["host"], folder: string, stem: string, stage: string): Promise<void> {
  const { title: own, experiment } = await readAnnotations(store, folder);
  const taken = new Set<string>();
  for (const name of await store.list(RUNS)) {
    const other = joinPath(RUNS, name);
    if (other !== folder) taken.add((await readAnnotations(store, other)).title || name);
  }
  let title = own || stem;
  for (let copy = 2; taken.has(title); copy++) title = `${own || stem} (${copy})`;
  if (own || joinPath(RUNS, title) !== folder) await annotate(store, folder, { title });
  if (!experiment) return;
  // A run of this browser may have the folder and the step of its parent, and still be another.
  const model = isStage(experiment.address.from) ? folder : experiment.model;
  await annotate(store, folder, { experiment: { ...experiment, address: { ...experiment.address, stage }, model } });
}
