// Checkpoints. One is a model's folder, plus the optimizer and a state.json with every file's checksum. It is written
// under a hidden name and then renamed, so a checkpoint that can be seen is complete.
//
// The learning rate, the order of the data and all random numbers are functions of the seed and the step, so the step is all
// that is needed to resume them.

import { z } from "zod";
import { InputError } from "../../errors.ts";
import { Checksum } from "../../io/checksum.ts";
import { commitFolder, type FolderContent } from "../../io/folders.ts";
import { joinPath, readChunks, type Store } from "../../io/store.ts";
import { isJsonObject, jsonText, readJson } from "../../io/text.ts";
import { checkFormat, FORMAT_VERSION } from "./format.ts";

export const OPTIMIZER_FILE = "optimizer.safetensors";
const STATE_FILE = "state.json";

const STATE = z.object({
  step: z.int().nonnegative(),
  /** The run that it belongs to. */
  job: z.string(),
  /** When it was written, the weights up to this step had given a finite step. */
  good_step: z.int().nonnegative().optional(),
  // JSON writes a number that is not finite as null.
  evaluations: z.array(z.object({ step: z.int(), metrics: z.record(z.string(), z.number().catch(Number.NaN)) })),
  /** By file. A tokenizer's named templates lie in a folder of their own. No path leads out of the checkpoint. */
  sha256: z.record(z.string().regex(/^(\w+\/)?[^./\\][^/\\]*$/), z.string()),
});

export type CheckpointState = z.infer<typeof STATE>;

export function checkpointPath(run: string, step: number): string {
  return joinPath(run, `checkpoint-${String(step).padStart(7, "0")}`);
}

/** The steps that have a checkpoint's folder, newest first. */
export async function checkpointSteps(store: Store, run: string): Promise<number[]> {
  const names = (await store.list(run)).filter((name) => /^checkpoint-\d{7,}$/.test(name));
  return names.map((name) => Number(name.split("-")[1])).sort((a, b) => b - a);
}

export function saveCheckpoint(
  store: Store,
  run: string,
  state: Omit<CheckpointState, "sha256">,
  files: FolderContent,
): Promise<void> {
  return commitFolder(store, checkpointPath(run, state.step), async (folder) => {
    const sha256: Record<string, string> = {};
    for (const [name, content] of Object.entries(files)) {
      const checksum = new Checksum();
      async function* summed(): AsyncIterable<Uint8Array> {
        for await (const chunk of typeof content === "string" ? [new TextEncoder().encode(content)] : content) {
          checksum.update(chunk);
          yield chunk;
        }
      }
      await store.write(joinPath(folder, name), summed());
      sha256[name] = checksum.hex();
    }
    await store.write(joinPath(folder, STATE_FILE), stateText({ ...state, sha256 }));
  });
}

function stateText(state: CheckpointState): string {
  return jsonText({ format_version: FORMAT_VERSION, ...state, state_sha256: checksumOf(state) });
}

/** Of what the state says, however it is laid out. Its evaluations decide which checkpoint is the best. */
function checksumOf(state: CheckpointState): string {
  return new Checksum().update(JSON.stringify(STATE.parse(state))).hex();
}

async function readState(store: Store, folder: string): Promise<CheckpointState> {
  const path = joinPath(folder, STATE_FILE);
  const json = await readJson(await store.open(path));
  const { data: state } = STATE.safeParse(json);
  const stated = isJsonObject(json) ? json.state_sha256 : undefined;
  if (!state || (stated !== undefined && stated !== checksumOf(state))) throw new InputError(`${path} is damaged.`);
  return state;
}

/** Refuses a checkpoint of a newer format, wherever it has been copied to. Any other folder passes. */
export async function checkCheckpointFormat(store: Store, folder: string): Promise<void> {
  const path = joinPath(folder, STATE_FILE);
  if ((await store.kind(path)) !== "file") return;
  checkFormat(await readJson(await store.open(path)).catch(() => undefined), path);
}

/** Adds an evaluation that came after the checkpoint was written. */
export async function amendCheckpoint(
  store: Store,
  folder: string,
  evaluations: CheckpointState["evaluations"],
): Promise<void> {
  await store.write(joinPath(folder, STATE_FILE), stateText({ ...(await readState(store, folder)), evaluations }));
}

/** Reads every byte. A checkpoint that is damaged, or is not of this step and run, is an InputError. */
export async function verifyCheckpoint(store: Store, run: string, step: number, job: string): Promise<CheckpointState> {
  const folder = checkpointPath(run, step);
  await checkCheckpointFormat(store, folder);
  const state = await readState(store, folder);
  if (state.step !== step || state.job !== job) throw new InputError(`${folder} belongs to another step or run.`);
  for (const [name, expected] of Object.entries(state.sha256)) {
    const checksum = new Checksum();
    for await (const chunk of readChunks(await store.open(joinPath(folder, name)), 2 ** 22)) checksum.update(chunk);
    if (checksum.hex() !== expected) throw new InputError(`${joinPath(folder, name)} does not match its checksum.`);
  }
  return state;
}

/** Keeps the `keepLast` newest up to `step`, and those in `best`. Later ones are damaged, and left for the user. */
export async function pruneCheckpoints(
  store: Store,
  run: string,
  step: number,
  keepLast: number,
  best: readonly number[],
): Promise<void> {
  const older = (await checkpointSteps(store, run)).filter((other) => other <= step).slice(keepLast);
  for (const other of older.filter((candidate) => !best.includes(candidate))) {
    // Hidden first, so that a kill in mid-removal leaves no half of a checkpoint to be seen.
    const doomed = joinPath(run, ".removed");
    await store.remove(doomed);
    await store.rename(checkpointPath(run, other), doomed);
    await store.remove(doomed);
  }
}
