// The rows of a task that a user wrote. They may be any values, so all that is known of one is what a walk through it finds.

import { InputError } from "../../errors.ts";
import { Checksum } from "../../io/checksum.ts";
import { sizeOfRows, type Task } from "../../trainers/task.ts";
import type { Settings } from "../config/config.ts";
import type { OpenOptions, RunData } from "../setup.ts";
import { splitRows } from "../val-split.ts";
import { described, type TaskRows, type TrainingTask, type UserCode } from "./definition.ts";

/** Of rows that are not in an array, this many are sampled. */
const SAMPLED = 64;

/** `more` is what else data() gets. */
export async function openRows(
  code: UserCode,
  task: Task,
  { trainData = [], valData = [], valSplit, seed }: Settings,
  { earlier, signal }: OpenOptions,
  more: object = {},
): Promise<{ train: RunData<unknown>; validation: RunData<unknown> | undefined }> {
  const paths = (inputs: readonly (string | Blob)[]): string[] => {
    if (inputs.every((input) => typeof input === "string")) return [...inputs];
    throw new InputError(`${code.name} reads its own data, so trainData and valData can only be paths.`);
  };
  const context = { trainData: paths(trainData), valData: paths(valData), seed, ...more };
  const data = await code.call("data()", (own) => (own as TrainingTask).data(context));
  if (!data?.train || Object.keys(data).some((key) => key !== "train" && key !== "validation"))
    code.refuse(`must give { train } or { train, validation }, not ${described(data)}.`, "data()");
  if (valData.length > 0 && !data.validation) code.refuse("gave no validation rows for `valData`.", "data()");
  for (const [part, rows] of Object.entries<TaskRows<unknown> | undefined>({ ...data })) {
    if (rows && !Array.isArray(rows) && !(typeof Object(rows).read === "function" && Number.isInteger(rows.length)))
      code.refuse(`must give ${part} as an array or as { length, read }, not ${described(rows)}.`, "data()");
    if (rows && rows.length < 1) code.refuse(`gave no ${part} rows.`, "data()");
  }

  // Without a split there is no list of indices, since lazy rows may be billions.
  const split = valSplit > 0 ? splitRows(data.train.length, { valSplit, seed }, earlier) : undefined;
  const open = (rows: TaskRows<unknown>, indices?: Uint32Array) => subsetOf(code, task, rows, indices, signal);
  return {
    train: await open(data.train, split?.train),
    validation: split ? await open(data.train, split.validation) : data.validation && (await open(data.validation)),
  };
}

async function subsetOf(
  code: UserCode,
  task: Task,
  rows: TaskRows<unknown>,
  indices: Uint32Array | undefined,
  signal?: AbortSignal,
): Promise<RunData<unknown>> {
  const { length } = indices ?? rows;
  async function read(index: number): Promise<unknown> {
    const at = indices?.[index] ?? index;
    const row = await code.call(`read(${at})`, () => ("read" in rows ? rows.read(at) : rows[at]));
    if (row === undefined) code.refuse("is undefined.", `the row at index ${at}`);
    return row;
  }
  const count = "read" in rows ? Math.min(length, SAMPLED) : length;
  const checksum = new Checksum().update(`${length}`);
  const seen: { row: unknown; size: number }[] = [];
  for (let i = 0; i < count; i++) {
    signal?.throwIfAborted();
    const index = Math.round((i * (length - 1)) / Math.max(1, count - 1));
    const row = await read(index);
    seen.push({ row, size: walk(row, checksum) });
  }
  const sampled = sizeOfRows(
    task,
    seen.map(({ row }) => row),
  );
  seen.sort((a, b) => b.size - a.size);
  return {
    length,
    read,
    fingerprint: checksum.hex(),
    tokens: Math.round((sampled.tokens * length) / count),
    targetTokens: Math.round((sampled.targets * length) / count),
    skipped: { count: 0, examples: [] },
    largest: (most) => Array.from({ length: Math.min(most, length) }, (_, i) => seen[i % count].row),
    verify: async () => {},
  };
}

/** Adds a value to the checksum, and gives how many numbers and characters it holds. */
function walk(value: unknown, checksum: Checksum, visited = new Set<unknown>()): number {
  if (typeof value !== "object" || value === null) {
    checksum.update(`${String(value)},`);
    return typeof value === "string" ? value.length : 1;
  }
  if (visited.has(value)) return 0;
  visited.add(value);
  if (ArrayBuffer.isView(value) || value instanceof ArrayBuffer) {
    checksum.update(ArrayBuffer.isView(value) ? value : new Uint8Array(value));
    return "length" in value ? Number(value.length) : value.byteLength;
  }
  const parts = Symbol.iterator in value ? [...(value as Iterable<unknown>)] : Object.entries(value).flat();
  checksum.update(`${parts.length}:`);
  return parts.reduce<number>((size, part) => size + walk(part, checksum, visited), 0);
}
