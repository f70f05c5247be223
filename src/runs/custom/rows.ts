// A task's own rows. They may be any values, so all that is known of one is what a walk through it finds.

import { InputError } from "../../errors.ts";
import { Checksum } from "../../io/checksum.ts";
import { heldOut } from "../../trainers/data-loader.ts";
import type { Rows } from "../../trainers/task.ts";
import type { Settings } from "../config/config.ts";
import { type Definition, described, type TaskRows } from "./definition.ts";

/** Of rows that are not in an array, this many stand for all. */
const SAMPLED = 64;

export async function openRows(
  definition: Definition,
  { trainData = [], valData = [], valSplit, seed }: Settings,
  signal?: AbortSignal,
): Promise<{ train: Rows<unknown>; validation: Rows<unknown> | undefined }> {
  const paths = (inputs: readonly (string | Blob)[]): string[] => {
    if (inputs.every((input) => typeof input === "string")) return [...inputs];
    throw new InputError(`${definition.name} reads its own data, so trainData and valData can only be paths.`);
  };
  const context = { trainData: paths(trainData), valData: paths(valData), seed };
  const data = await definition.call("data()", (task) => task.data(context));
  if (!data?.train || Object.keys(data).some((key) => key !== "train" && key !== "validation"))
    definition.refuse(`must give { train } or { train, validation }, not ${described(data)}.`, "data()");
  if (valData.length > 0 && !data.validation) definition.refuse("gave no validation rows for `valData`.", "data()");
  for (const [part, rows] of Object.entries<TaskRows<unknown> | undefined>({ ...data })) {
    if (rows && !Array.isArray(rows) && !(typeof Object(rows).read === "function" && Number.isInteger(rows.length)))
      definition.refuse(`must give ${part} as an array or as { length, read }, not ${described(rows)}.`, "data()");
    if (rows && rows.length < 1) definition.refuse(`gave no ${part} rows.`, "data()");
  }

  const { length } = data.train;
  const kept = length - heldOut(length, valSplit);
  const open = (rows: TaskRows<unknown>, start = 0, end = rows.length) =>
    stretchOf(definition, rows, start, end, signal);
  return {
    train: await open(data.train, 0, kept),
    validation: kept < length ? await open(data.train, kept) : data.validation && (await open(data.validation)),
  };
}

async function stretchOf(
  definition: Definition,
  rows: TaskRows<unknown>,
  start: number,
  end: number,
  signal?: AbortSignal,
): Promise<Rows<unknown>> {
  const length = end - start;
  async function read(index: number): Promise<unknown> {
    const at = start + index;
    const row = await definition.call(`read(${at})`, () => ("read" in rows ? rows.read(at) : rows[at]));
    if (row === undefined) definition.refuse("is undefined.", `the row at index ${at}`);
    return row;
  }
  const count = "read" in rows ? Math.min(length, SAMPLED) : length;
  const checksum = new Checksum().update(`${length}`);
  const seen: { row: unknown; size: number }[] = [];
  for (let i = 0; i < count; i++) {
    signal?.throwIfAborted();
    const index = Math.round((i * (length - 1)) / Math.max(1, count - 1));
    const row = await read(index);
    weightOf(definition, row);
    seen.push({ row, size: walk(row, checksum) });
  }
  seen.sort((a, b) => b.size - a.size);
  return {
    length,
    read,
    fingerprint: checksum.hex(),
    tokens: length,
    scoredTokens: length,
    skipped: { count: 0, examples: [] },
    largest: (most) => Array.from({ length: Math.min(most, length) }, (_, i) => seen[i % count].row),
    verify: async () => {},
  };
}

export function weightOf(definition: Definition, row: unknown): number {
  const weight = definition.callNow("weight()", (task) => (task.weight ? task.weight(row) : 1));
  if (Number.isFinite(weight) && weight > 0) return weight;
  return definition.refuse(`must give a number above 0, not ${described(weight)}.`, "weight()");
}

/** Adds a value to the checksum, and gives how many numbers and letters it holds. */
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
