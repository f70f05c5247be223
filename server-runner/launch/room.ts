// Whether a run fits: its plan in each GPU's free memory, and its checkpoints on the run folder's disk.

import { readdir, stat, statfs } from "node:fs/promises";
import { join } from "node:path";
import { InputError } from "../../src/errors.ts";
import { checkpointSteps, type RunPlan, type Settings, stepsBetween } from "../../src/runs/index.ts";
import { byteSize, counted } from "../cli/figures.ts";
import { explained, FileStore } from "../host/file-store.ts";

/** `sharers` is the number of ranks on the GPU. */
export function checkMemory(plan: RunPlan, config: Settings, gpu: string, free: number, sharers: number): void {
  if (plan.gpuBytes * sharers <= free) return;
  const each = sharers > 1 ? ` for each of the ${sharers} ranks that share it` : "";
  const isFullySharded = plan.gpus > 1 && config.zero === 3;
  const advice = [
    !isFullySharded && (plan.gpus > 1 ? `a higher --zero than ${config.zero}` : "more --gpus with --zero"),
    !isFullySharded && !config.gradCheckpoint && "--grad-checkpoint",
    config.batchSize > 1 && "a lower --batch-size with a higher --grad-accum",
    "a lower --seq-len",
  ];
  throw new InputError(
    `${gpu} has ${byteSize(free)} of memory free, and the run needs ${byteSize(plan.gpuBytes)}${each}.\n` +
      `Try ${advice.filter(Boolean).join(", or ")}.`,
  );
}

export async function checkDisk(plan: RunPlan, config: Settings, folder: string): Promise<void> {
  const { blocks, bavail, bsize } = await explained(folder, "measure its disk", () => statfs(folder));
  if (blocks === 0) return; // Some mounted buckets have no size.
  const free = bavail * bsize + (await leftoverBytes(folder));
  const needed = diskNeeded(plan, config, await checkpointSteps(new FileStore(), folder));
  if (needed <= free) return;
  const one = byteSize(plan.checkpointBytes);
  throw new InputError(
    `The disk of ${folder} has ${byteSize(free)} free, and the run needs ${byteSize(needed)} for its result and ` +
      `its checkpoints: ${one} each, and up to ${counted(keptOf(config) + 1, "checkpoint")} at once.\n` +
      "Free some space, lower --keep-last or --keep-best, or choose another --out.",
  );
}

/** The most that the folder will grow by. `present` are the steps of the checkpoints in it, newest first. */
export function diskNeeded(plan: RunPlan, config: Settings, present: readonly number[]): number {
  const { checkpointBytes, totalSteps } = plan;
  const result = plan.trainableParameters * (config.exportDtype === "f32" ? 4 : 2);
  const [done = 0] = present;
  if (done >= totalSteps) return result;
  /** How often it happens before the last step, which is always saved. */
  const times = (every: number | "epoch"): number => {
    const steps = stepsBetween(every, Math.ceil(plan.tokens / plan.tokensPerStep), totalSteps);
    return steps === 0 ? 0 : Math.floor((totalSteps - 1) / steps) - Math.floor(done / steps);
  };
  const all = present.length + 1 + times(config.saveEvery) + (bestOf(config) > 0 ? times(config.evalEvery) : 0);
  // An old checkpoint goes only once the new one is whole.
  const whileSaving = Math.max(1, Math.min(all, keptOf(config) + 1) - present.length) * checkpointBytes;
  return Math.max(whileSaving, (Math.min(all, keptOf(config)) - present.length) * checkpointBytes + result);
}

function bestOf({ valData, valSplit, keepBest }: Settings): number {
  return valData || valSplit > 0 ? keepBest : 0;
}

function keptOf(config: Settings): number {
  return config.keepLast + bestOf(config);
}

/** A save that was killed leaves a hidden folder, which the run removes before it writes. */
async function leftoverBytes(folder: string): Promise<number> {
  let bytes = 0;
  for (const name of await readdir(folder)) {
    if (!/^\.(partial-|replaced-|removed$)/.test(name)) continue;
    for (const file of await readdir(join(folder, name))) bytes += (await stat(join(folder, name, file))).size;
  }
  return bytes;
}
