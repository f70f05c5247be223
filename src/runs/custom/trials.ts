// Tries a user's task on a few rows before it is trained, for the mistakes that would train without an error.

import { Compiler, listTensors, type Tensors } from "../../autograd/compile.ts";
import { withRecording } from "../../autograd/tensor.ts";
import { InputError } from "../../errors.ts";
import { onAllRanks } from "../../gpu/distributed/ranks.ts";
import { Checksum } from "../../io/checksum.ts";
import type { Model } from "../../trainers/model.ts";
import { type Dataset, sumsOf, type Task } from "../../trainers/task.ts";
import type { Settings } from "../config/config.ts";
import type { RunData } from "../setup.ts";
import type { UserCode } from "./definition.ts";

/** Batches that are made twice, to see whether `batch` gives the same each time. */
const TRIALS = 16;

/** The training rows, with a fingerprint that also covers the batches that they become, unless those are random. */
export async function withBatches(
  code: UserCode,
  task: Task,
  planned: Model,
  train: RunData,
): Promise<{ train: RunData; notes: string[] }> {
  const batches = await batchesOf(task, planned, train);
  const isDeterministic = batches === (await batchesOf(task, planned, train));
  return {
    train: { ...train, fingerprint: new Checksum().update(train.fingerprint + (isDeterministic ? batches : "")).hex() },
    notes: isDeterministic ? [] : [`${code.name}: batch() is random. To make the run repeatable, draw from its keys.`],
  };
}

/** A checksum of what the first rows become. */
async function batchesOf(task: Task, { module, device }: Model, rows: Dataset): Promise<string> {
  const checksum = new Checksum();
  for (let trial = 0; trial < TRIALS; trial++) {
    const row = await rows.read(trial % rows.length);
    checksum.update(`${task.weight?.(row)}`);
    const batch = task.batch(device, [row], { model: module, batchSize: 1, keys: Uint32Array.of(trial) });
    for (const { region } of listTensors(batch))
      if (region.storage.kind === "upload") checksum.update(region.storage.data);
  }
  return checksum.hex();
}

/** A row on which to try the loss. */
export type Probe = { readonly task: Task; readonly row: unknown };

/** There is none if no batch holds two rows, since a mean is then the sum. */
export async function probeOf(task: Task, train: Dataset, config: Settings): Promise<Probe | undefined> {
  return Math.max(config.batchSize, config.evalBatchSize ?? 0) > 1 ? { task, row: await train.read(0) } : undefined;
}

/** A mean would train, and differently on each count of GPUs. It shows in that a row twice gives no more than once. */
export async function refuseMeans(code: UserCode, { module, device }: Model, { task, row }: Probe): Promise<void> {
  const program = new Compiler((batch: Tensors) => withRecording(false, () => sumsOf(task, module, batch)));
  const measure = async (rows: unknown[]): Promise<Map<string, number>> => {
    const values = new Map<string, number>();
    for (const [name, sum] of Object.entries(
      await program.run([task.batch(device, rows, { model: module, batchSize: 2 })]),
    ))
      values.set(name, await sum.item());
    return values;
  };
  try {
    const [once, twice] = [await measure([row]), await measure([row, row])];
    const own = [...once].find(([name, value]) => Math.abs(Number(twice.get(name)) - value) < 1e-4 * Math.abs(value));
    const [mean] = await device.ranks.gather(own?.[0]);
    if (!mean) return;
    throw onAllRanks(
      new InputError(
        `${code.name}: loss() gives ${mean} as a mean, where the sum over the batch is needed.\n` +
          "Use sum(), or multiply the mean by the count of rows. The run divides by the count of the whole step.",
      ),
    );
  } finally {
    program.dispose();
  }
}
