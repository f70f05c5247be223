// Going on from an earlier run: finding its newest intact checkpoint, and branching it into another folder.

import { InputError } from "../../errors.ts";
import { commitFolder } from "../../io/folders.ts";
import { joinPath, readChunks, type Store } from "../../io/store.ts";
import { type CheckpointState, checkpointPath, checkpointSteps, verifyCheckpoint } from "../folder/checkpoints.ts";
import { NewerFormat } from "../folder/format.ts";
import { METRICS_FILE, REFERENCE_FILE, type RunRecord, runMark, writeRunRecord } from "../folder/run-folder.ts";
import { filesUnder } from "../portable/input-names.ts";
import type { ResolvedRun, RunInputs } from "../setup.ts";
import { savedConfig } from "./saved-config.ts";

/** Whether final/ already is what these settings ask for. */
export function isFinished({ out, from }: ResolvedRun, { config, schedule }: RunInputs): boolean {
  if (from?.folder !== out || !from.record.outcome || from.record.total_steps !== schedule.totalSteps) return false;
  const before = savedConfig(from.record, out);
  return (["loadBest", "bestMetric", "exportDtype", "patience", "minDelta"] as const).every(
    (key) => before[key] === config[key],
  );
}

/** The newest checkpoint that is intact, and a note on each newer one that is not. */
export async function findCheckpoint(
  store: Store,
  { from }: Pick<ResolvedRun, "from">,
): Promise<{ state?: CheckpointState; notes: string[] }> {
  const notes: string[] = [];
  if (!from) return { notes };
  for (const step of from.step === undefined ? await checkpointSteps(store, from.folder) : [from.step]) {
    try {
      return { state: await verifyCheckpoint(store, from.folder, step, runMark(from.record)), notes };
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
  throw new InputError(`${from.folder} has no intact checkpoint to resume from.\n${notes.join("\n")}`);
}

/** Copies a run into `out`, as it was at the last of `steps`, with those checkpoints. */
export async function branchRun(
  store: Store,
  { out, from }: ResolvedRun,
  record: RunRecord,
  steps: readonly number[],
): Promise<void> {
  if (!from || from.folder === out) return;
  const copy = async (source: string, target: string, name: string): Promise<void> =>
    store.write(joinPath(target, name), readChunks(await store.open(joinPath(source, name)), 2 ** 22));
  await writeRunRecord(store, out, record);
  for (const name of [METRICS_FILE, REFERENCE_FILE])
    if (await store.kind(joinPath(from.folder, name))) await copy(from.folder, out, name);
  for (const step of (await checkpointSteps(store, from.folder)).filter((other) => steps.includes(other))) {
    const source = checkpointPath(from.folder, step);
    await commitFolder(store, checkpointPath(out, step), async (target) => {
      for (const name of await filesUnder(store, source)) await copy(source, target, name);
    });
  }
}
