// What the untouched model makes of each row, for a task that compares with it. It is computed before the first step,
// for the rows that the run will use, and kept in the run folder. A run that is extended computes only what is new.
//
// Rows are grouped as in their first use. The sums are then the same to the last bit, and the first rewards are zero.

import { Compiler, type Tensors } from "../../autograd/compile.ts";
import { withRecording } from "../../autograd/tensor.ts";
import { InputError } from "../../errors.ts";
import { bytesOf } from "../../gpu/distributed/collective.ts";
import { StoppedElsewhere } from "../../gpu/distributed/ranks.ts";
import { Checksum } from "../../io/checksum.ts";
import type { Watch } from "../../io/progress.ts";
import { openSafetensors, writeSafetensors } from "../../io/safetensors.ts";
import { joinPath, type Store } from "../../io/store.ts";
import { inGroups } from "../../trainers/data-loader.ts";
import type { Trainer } from "../../trainers/loop.ts";
import type { Rows } from "../../trainers/task.ts";
import { indicesOfStep } from "../setup.ts";

export const REFERENCE_FILE = "reference.safetensors";
/** Numbers for each row. */
const WIDTH = 2;
/** A kill loses at most this much of the work. */
const SAVE_EVERY_MS = 60_000;

/** Gives each row its `reference`. Call it while the model still has its first weights. `mark` names the job. */
export async function attachReferences(
  trainer: Trainer,
  store: Store,
  run: string,
  mark: string,
  watch: Watch,
): Promise<void> {
  const { config, task, train, validation, stepsPerEpoch, schedule, ranks, capacity } = trainer.job;
  const { reference } = task;
  if (!reference) return;
  const { network } = trainer.model;
  const path = joinPath(run, REFERENCE_FILE);
  const saved = await readScores(store, path, mark);

  async function split(name: string, rows: Rows<unknown>, capacity: number, steps: number[][]) {
    const kept = saved.get(name);
    const table = kept?.length === rows.length * WIDTH ? kept : new Float32Array(rows.length * WIDTH).fill(Number.NaN);
    await ranks.inTurn((collective) => collective.broadcast(bytesOf(table), 0));
    for (let row = 0; row < rows.length; row++) {
      Object.assign((rows.waiting?.(row) ?? (await rows.read(row))) as object, {
        reference: table.subarray(row * WIDTH, (row + 1) * WIDTH),
      });
    }
    const groups = steps
      .flatMap((step) => inGroups(step, capacity))
      .filter((group) => group.some((row) => Number.isNaN(table[row * WIDTH])));
    return { name, rows, capacity, table, groups };
  }
  const used = Array.from({ length: Math.min(stepsPerEpoch, schedule.totalSteps) }, (_, done) =>
    indicesOfStep(trainer.job, done),
  );
  const splits = [await split("train", train, capacity, used)];
  if (validation) {
    splits.push(
      await split("validation", validation, config.evalBatchSize ?? capacity, [[...Array(validation.length).keys()]]),
    );
  }
  const total = splits.reduce((sum, { groups }) => sum + groups.flat().length, 0);
  if (total === 0) return;

  const tables = new Map(splits.map(({ name, table }) => [name, table]));
  const save = (): Promise<void> => ranks.lead(() => writeScores(store, path, mark, tables));
  const program = new Compiler((batch: Tensors) => withRecording(false, () => reference(network, batch)));
  let [done, savedAt] = [0, performance.now()];
  try {
    for (const { rows, capacity, table, groups } of splits) {
      for (const round of inGroups(groups, ranks.size)) {
        if (await ranks.anyAborted(watch.signal)) {
          await save();
          throw watch.signal?.reason ?? new StoppedElsewhere();
        }
        const own = round[ranks.rank] ?? round[0];
        const batch = task.batch(network, await Promise.all(own.map((row) => rows.read(row))), { capacity });
        const values = [...(await (await program.run([batch])).read())];
        const all = await ranks.gather({ values, isDue: performance.now() - savedAt > SAVE_EVERY_MS });
        for (const [rank, group] of round.entries()) {
          for (const [place, row] of group.entries())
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

/** Empty if the file is missing, damaged or another job's. The scores are then simply computed again. */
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
