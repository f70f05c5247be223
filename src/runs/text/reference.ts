// The reference model's log-probabilities, as TRL's precompute_ref_log_probs has them. They are computed before the first
// step, for the rows that the run will use, and kept in the run folder. A run that is extended computes only what is new.
//
// Rows are batched as in their first use. The sums are then the same to the last bit, and the first rewards are zero.

import { Compiler } from "../../autograd/compile.ts";
import { type Tensor, withRecording } from "../../autograd/tensor.ts";
import { InputError } from "../../errors.ts";
import { bytesOf } from "../../gpu/distributed/collective.ts";
import { onAllRanks, StoppedElsewhere } from "../../gpu/distributed/ranks.ts";
import type { Host } from "../../host.ts";
import { Checksum } from "../../io/checksum.ts";
import type { Watch } from "../../io/progress.ts";
import { openSafetensors, writeSafetensors } from "../../io/safetensors.ts";
import { joinPath, type Store } from "../../io/store.ts";
import type { Decoder } from "../../models/decoder.ts";
import type { Packed } from "../../models/packing.ts";
import { inGroups } from "../../trainers/data-loader.ts";
import { REFERENCE_FILE, type RunRecord } from "../folder/run-folder.ts";
import { needsScoresFrom, type OpenOptions, type Precomputing, type RunData, type TaskInputs } from "../setup.ts";
import type { TextInputs } from "./recipe.ts";
import { openRefModel } from "./ref-model.ts";

/** The answers of a row: DPO's chosen and rejected ones, or KTO's completion and a mismatched one. */
const WIDTH = 2;
/** A kill loses at most this much of the work. */
const SAVE_EVERY_MS = 60_000;

/** A table for each split. A row that has no scores yet holds NaN. */
type Scores = ReadonlyMap<string, Float32Array>;

/** What is still to be scored of a split. */
interface Work {
  readonly data: RunData;
  readonly table: Float32Array;
  readonly batchSize: number;
  readonly batches: number[][];
}

/**
 * Adds `precompute`. Once that has been called, each row that is read has its `reference`. Without a run folder, the
 * reference is the trainer's model with its LoRA adapter off.
 */
export async function withReference<T extends TextInputs>(inputs: T, host: Host, options: OpenOptions): Promise<T> {
  const { config, train, validation } = inputs;
  const refModel = config.refModel ? await openRefModel(host, config.refModel, inputs, options) : undefined;
  const tables = new Map<string, Float32Array>();
  const withScores = (split: string, data: RunData): RunData => ({
    ...data,
    read: async (row) => ({
      ...((await data.read(row)) as object),
      reference: tables.get(split)?.subarray(row * WIDTH, (row + 1) * WIDTH),
    }),
  });
  // A run keeps its mark when its rows are corrected, so scores name the rows too.
  const rowsMark = `${train.fingerprint} ${validation?.fingerprint ?? null}`;
  const ownMark = refModel ? `${rowsMark} ${refModel.fingerprint}` : rowsMark;

  const precompute: TaskInputs["precompute"] = async (trainer, run, watch) => {
    const { ranks } = trainer.loader;
    const isOld = isFromRelease1(options.earlier, rowsMark);
    const [path, mark] = [joinPath(run?.folder ?? "", REFERENCE_FILE), `${run?.mark} ${ownMark}`];
    const saved: Scores = run ? await readScores(run.store, path, isOld ? run.mark : mark) : new Map();
    const save = async (): Promise<void> => run && ranks.lead(() => writeScores(run.store, path, mark, tables));

    const work: Work[] = [];
    for (const { split, data, batchSize, steps } of splitsOf(trainer, inputs)) {
      const [kept, size] = [saved.get(split), data.length * WIDTH];
      const table = kept?.length === size ? kept : new Float32Array(size).fill(Number.NaN);
      await ranks.inTurn((collective) => collective.broadcast(bytesOf(table), 0));
      tables.set(split, table);
      const batches = steps
        .flatMap((rows) => inGroups(rows, batchSize))
        .filter((rows) => rows.some((row) => Number.isNaN(table[row * WIDTH])));
      work.push({ data, table, batchSize, batches });
    }
    if (isOld) await save();
    if (work.every(({ batches }) => batches.length === 0)) return;

    const scoreWith = (model: Decoder): Promise<void> =>
      score(trainer, work, save, watch, model, (packed) => {
        const trace = () => model.answerLogProbs(packed, { checkpoint: run?.checkpoint ?? config.gradCheckpoint });
        // Outside a run, the model may have been trained already. Its base has not.
        return run || refModel ? withRecording(false, trace) : model.withoutAdapter(trace);
      });
    if (refModel?.use) return refModel.use(trainer.device, scoreWith, watch.signal);
    const refusal = refModel ? needsScoresFrom(`\`refModel\` is gone (${config.refModel})`) : run?.refusal;
    if (refusal) throw onAllRanks(new InputError(refusal));
    await run?.loadModel();
    await scoreWith(trainer.model.module as Decoder);
  };

  return {
    ...inputs,
    train: withScores("train", train),
    validation: validation && withScores("validation", validation),
    precompute,
    refFingerprint: refModel?.fingerprint,
    copies: async () => [...((await inputs.copies?.()) ?? []), ...(refModel?.copies ?? [])],
  };
}

/** The scores of release 0.1 do not name their rows. They hold if the rows are still the same. */
function isFromRelease1(earlier: RunRecord | undefined, rowsMark: string): boolean {
  const { train_data, val_data } = earlier?.fingerprints ?? {};
  return earlier?.data_version === undefined && rowsMark === `${train_data} ${val_data}`;
}

/** `steps` lists the rows of each step of the first epoch, or of the evaluation. */
function splitsOf({ loader, options }: Precomputing, { train, validation }: TextInputs) {
  const stepCount = Math.min(loader.stepsPerEpoch, options.schedule.totalSteps);
  const steps = Array.from({ length: stepCount }, (_, step) => loader.indices(step));
  const splits = [{ split: "train", data: train, batchSize: loader.batchSize, steps }];
  if (!validation) return splits;
  const [batchSize, all] = [options.evalBatchSize ?? loader.batchSize, [...Array(validation.length).keys()]];
  return [...splits, { split: "validation", data: validation, batchSize, steps: [all] }];
}

/** Fills in the tables. The ranks take a batch each in every round, and one that has none repeats another's. */
async function score(
  { task, loader: { ranks } }: Precomputing,
  work: readonly Work[],
  save: () => Promise<void>,
  watch: Watch,
  model: Decoder,
  logProbsOf: (packed: Packed) => Tensor,
): Promise<void> {
  const program = new Compiler(logProbsOf);
  const tasks = task.baseline ? [task, task.baseline] : [task];
  const total = work.reduce((sum, { batches }) => sum + batches.flat().length, 0);
  let [done, savedAt] = [0, performance.now()];
  try {
    for (const { data, batchSize, table, batches } of work) {
      for (const round of inGroups(batches, ranks.size)) {
        if (await ranks.anyAborted(watch.signal)) {
          await save();
          throw watch.signal?.reason ?? new StoppedElsewhere();
        }
        const rows = await Promise.all((round[ranks.rank] ?? round[0]).map((row) => data.read(row)));
        const values: number[][] = rows.map(() => []);
        for (const each of tasks) {
          const { packed } = each.batch(model.device, rows, { model, batchSize }) as { packed: Packed };
          const byRow = inGroups([...(await (await program.run([packed])).read())], WIDTH / tasks.length);
          for (const [place, own] of values.entries()) own.push(...byRow[place]);
        }
        const all = await ranks.gather({ values, isDue: performance.now() - savedAt > SAVE_EVERY_MS });
        for (const [rank, indices] of round.entries()) {
          for (const [place, row] of indices.entries()) table.set(all[rank].values[place], row * WIDTH);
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
