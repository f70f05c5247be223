// The reference model's log-probabilities, as TRL's precompute_ref_log_probs has them. They are computed before the first
// step, for the rows that the run will use, and kept in the run folder. A run that is extended computes only what is new.
//
// Rows are batched as in their first use. The sums are then the same to the last bit, and the first rewards are zero.

import { Compiler } from "../../autograd/compile.ts";
import { type Tensor, withRecording } from "../../autograd/tensor.ts";
import { InputError } from "../../errors.ts";
import { bytesOf } from "../../gpu/distributed/collective.ts";
import { onAllRanks, StoppedElsewhere } from "../../gpu/distributed/ranks.ts";
import { Checksum } from "../../io/checksum.ts";
import { openSafetensors, writeSafetensors } from "../../io/safetensors.ts";
import { joinPath, type Store } from "../../io/store.ts";
import type { Decoder } from "../../models/decoder.ts";
import { inGroups } from "../../trainers/data-loader.ts";
import type { Dataset } from "../../trainers/task.ts";
import type { Pair, PairBatch } from "../../trainers/tasks/dpo.ts";
import type { RunRecord } from "../folder/run-folder.ts";
import type { TaskInputs } from "../setup.ts";
import type { TextData } from "./recipe.ts";

export const REFERENCE_FILE = "reference.safetensors";
/** Numbers for each row. */
const WIDTH = 2;
/** A kill loses at most this much of the work. */
const SAVE_EVERY_MS = 60_000;

/** Once the result has been called on the initial weights, each row that is read has its `reference`. */
export function precomputeReference(
  { train, validation }: TextData<Pair>,
  logProbsOf: (model: Decoder, batch: PairBatch) => Tensor,
  earlier?: RunRecord,
): TaskInputs["precompute"] {
  return async ({ model, device, task, loader, options }, { store, folder, mark: ofRun, refusal }, watch) => {
    const { ranks } = loader;
    const path = joinPath(folder, REFERENCE_FILE);
    // A run keeps its mark when its rows are corrected, so scores name the rows too. Those of release 0.1 do not.
    const rowsMark = `${train.fingerprint} ${validation?.fingerprint ?? null}`;
    const mark = `${ofRun} ${rowsMark}`;
    const { train_data, val_data } = earlier?.fingerprints ?? {};
    const isFromRelease1 = earlier?.data_version === undefined && rowsMark === `${train_data} ${val_data}`;
    const saved = await readScores(store, path, isFromRelease1 ? ofRun : mark);

    /** `steps` lists the rows of each step. Gives the batches that are still to be computed. */
    async function openSplit(name: string, data: Dataset<Pair>, batchSize: number, steps: number[][]) {
      const kept = saved.get(name);
      const table =
        kept?.length === data.length * WIDTH ? kept : new Float32Array(data.length * WIDTH).fill(Number.NaN);
      await ranks.inTurn((collective) => collective.broadcast(bytesOf(table), 0));
      const { read } = data;
      data.read = async (row) => ({ ...(await read(row)), reference: table.subarray(row * WIDTH, (row + 1) * WIDTH) });
      const batches = steps
        .flatMap((rows) => inGroups(rows, batchSize))
        .filter((rows) => rows.some((row) => Number.isNaN(table[row * WIDTH])));
      return { name, data, batchSize, table, batches };
    }
    const stepCount = Math.min(loader.stepsPerEpoch, options.schedule.totalSteps);
    const steps = Array.from({ length: stepCount }, (_, step) => loader.indices(step));
    const splits = [await openSplit("train", train, loader.batchSize, steps)];
    if (validation) {
      const all = [...Array(validation.length).keys()];
      splits.push(await openSplit("validation", validation, options.evalBatchSize ?? loader.batchSize, [all]));
    }
    const total = splits.reduce((sum, { batches }) => sum + batches.flat().length, 0);
    const tables = new Map(splits.map(({ name, table }) => [name, table]));
    const save = (): Promise<void> => ranks.lead(() => writeScores(store, path, mark, tables));
    if (isFromRelease1) await save();
    if (total === 0) return;
    if (refusal) throw onAllRanks(new InputError(refusal));

    const decoder = model.module as Decoder;
    const program = new Compiler((batch: PairBatch) => withRecording(false, () => logProbsOf(decoder, batch)));
    let [done, savedAt] = [0, performance.now()];
    try {
      for (const { data, batchSize, table, batches } of splits) {
        for (const round of inGroups(batches, ranks.size)) {
          if (await ranks.anyAborted(watch.signal)) {
            await save();
            throw watch.signal?.reason ?? new StoppedElsewhere();
          }
          const rows = await Promise.all((round[ranks.rank] ?? round[0]).map((row) => data.read(row)));
          const batch = task.batch(device, rows, { model: decoder, batchSize }) as PairBatch;
          const values = [...(await (await program.run([batch])).read())];
          const all = await ranks.gather({ values, isDue: performance.now() - savedAt > SAVE_EVERY_MS });
          for (const [rank, indices] of round.entries()) {
            for (const [place, row] of indices.entries())
              table.set(all[rank].values.slice(place * WIDTH, (place + 1) * WIDTH), row * WIDTH);
          }
          done += round.flat().length;
          watch.onProgress?.({ what: "Scoring rows with the reference model", done, total });
          if (!all[0].isDue) continue;
          await save();
          savedAt = performance.now();
        }
      }
      await save();
    } finally {
      program.dispose();
    }
  };
}

/** A table for each split. A row that has no scores yet holds NaN. */
type Scores = ReadonlyMap<string, Float32Array>;

export function writeScores(store: Store, path: string, mark: string, tables: Scores): Promise<void> {
  const tensors = [...tables].map(([name, table]) => ({
    name,
    shape: [table.length / WIDTH, WIDTH],
    dtype: "F32" as const,
    async *chunks() {
      yield table;
    },
  }));
  return store.write(path, writeSafetensors(tensors, { job: mark, sha256: checksumOf(tables) }));
}

/** Empty if the file is missing, damaged or another run's. The scores are then simply computed again. */
export async function readScores(store: Store, path: string, mark: string): Promise<Scores> {
  try {
    const { tensors, metadata, readFloats } = await openSafetensors(await store.open(path));
    const tables = new Map<string, Float32Array>();
    for (const name of tensors.keys()) tables.set(name, await readFloats(name));
    if (metadata.job === mark && metadata.sha256 === checksumOf(tables)) return tables;
  } catch (error) {
    if (!(error instanceof InputError)) throw error;
  }
  return new Map();
}

function checksumOf(tables: Scores): string {
  return [...tables].reduce((sum, [name, table]) => sum.update(name).update(table), new Checksum()).hex();
}
