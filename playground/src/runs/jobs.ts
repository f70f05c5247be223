// The worker's side of the Runs view and of the hand-off.

import type { Context } from "../../../src/browser/internal.ts";
import { InputError } from "../../../src/errors.ts";
import { blobSource, joinPath, openZip, type Progress, readChunks, reporting } from "../../../src/io/index.ts";
import { openArchive, portableName, unpackRun } from "../../../src/runs/index.ts";
import { describeRun, type RunDetails, type RunSummary } from "./summary.ts";
import { type Download, zipOf } from "./zips.ts";

export type { Download, RunDetails, RunSummary };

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
    const { metrics, samples, ...summary } = await describeRun(host, joinPath(RUNS, name));
    runs.push(summary);
  }
  return runs.sort((a, b) => b.created.localeCompare(a.created));
}

/** With the lines of metrics.jsonl. */
export async function readRun({ host }: Context, folder: string): Promise<RunDetails | undefined> {
  return isRun(host, folder) && (await host.store.kind(folder)) ? describeRun(host, folder) : undefined;
}

export async function removeRun({ host }: Context, folder: string): Promise<void> {
  if (!isRun(host, folder)) throw new InputError(`${folder} is not a run.`);
  await host.removeFolder(folder);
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
export type Arrival = { folder: string } | { remote: readonly string[] };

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

  const wanted = joinPath(RUNS, portableName(name.replace(/\.zip$/i, "")));
  let folder = wanted;
  for (let copy = 2; (await host.store.kind(folder)) || (await host.isLocked(folder)); copy++)
    folder = `${wanted}-${copy}`;
  const unlock = await host.lock(folder);
  try {
    yield* reporting(signal, (watch) => unpackRun(host.store, archive, folder, watch));
  } finally {
    await unlock();
  }
  yield { folder };
}
