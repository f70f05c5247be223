// The worker's side of the Runs view and of the hand-off.

import type { Context } from "../../../src/browser/internal.ts";
import { InputError, joinPath } from "../../../src/internal.ts";
import { describeRun, type RunDetails, type RunSummary } from "./summary.ts";

export type { RunDetails, RunSummary };

const RUNS = "runs";

/** Newest first. */
export async function listRuns({ host }: Context): Promise<RunSummary[]> {
  const runs: RunSummary[] = [];
  for (const name of await host.store.list(RUNS)) {
    if (name.startsWith(".")) continue;
    const { metrics: _, ...summary } = await describeRun(host, joinPath(RUNS, name));
    runs.push(summary);
  }
  return runs.sort((a, b) => b.created.localeCompare(a.created));
}

/** With the lines of metrics.jsonl. */
export async function readRun({ host }: Context, folder: string): Promise<RunDetails | undefined> {
  return (await host.store.kind(folder)) === "folder" ? describeRun(host, folder) : undefined;
}

export async function removeRun({ host }: Context, folder: string): Promise<void> {
  if (!/^\/runs\/[^/]+$/.test(host.absolute(folder))) throw new InputError(`${folder} is not a run.`);
  if (await host.isLocked(folder)) {
    throw new InputError(`${folder} is training or paused, in this tab or another. Stop it there first.`);
  }
  const unlock = await host.lock(folder);
  await host.store.remove(folder).finally(unlock);
}
