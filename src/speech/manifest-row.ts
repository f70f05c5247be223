// One row of a manifest, with NeMo's keys, those of Hugging Face's datasets, or Common Voice's.

import { snakeCase } from "../data/chat/messages.ts";
import { InputError } from "../errors.ts";
import type { DataRecord } from "../io/records/records.ts";
import type { Reread } from "../io/records/shared.ts";
import { numberOf } from "../io/records/values.ts";
import { isJsonObject } from "../io/text.ts";

export interface ManifestRow {
  readonly where: string;
  readonly path: string;
  /** Audio that lies in the row itself. `path` then only names it. */
  readonly embedded?: { readonly size: number; readonly read: Reread };
  readonly text: string | { readonly path: string };
  /** In seconds. They select a segment of the file. */
  readonly offset?: number;
  readonly duration?: number;
  /** Why the row is left out, though it names a clip and its text. */
  readonly skip?: string;
}

/** In order of preference. */
const PATH_KEYS = ["audio_filepath", "audio_filename", "file_name", "audio", "path"];
const TEXT_KEYS = ["text", "text_filepath", "normalized_text", "transcription", "sentence", "transcript"];

/** Each column that `columns` may name, with the keys that it then replaces. */
const COLUMNS: Record<string, string[]> = {
  audio: PATH_KEYS,
  text: TEXT_KEYS,
  offset: ["offset"],
  duration: ["duration"],
};

/** From our key to the data's. NAME=none has no key of the data's, and only drops ours. */
export type ManifestColumns = readonly { ours: string; theirs?: string; replaces: string[] }[];

export function readManifestColumns(columns: Record<string, string>): ManifestColumns {
  return Object.entries(columns).map(([given, theirs]) => {
    const name = snakeCase(given);
    if (snakeCase(theirs) === "none") return { ours: name, replaces: [name] };
    const [column, replaces] = Object.entries(COLUMNS).find(([, keys]) => keys.includes(name)) ?? [];
    if (column && replaces) return { ours: name === "text_filepath" ? name : column, theirs, replaces };
    const known = Object.keys(COLUMNS).join(", ");
    throw new InputError(`\`columns: ${given}=${theirs}\`: the name before "=" must be one of ${known}.`);
  });
}

/** The row, or what is wrong with it. A missing transcript is an error, and an empty one means no speech. */
export function readManifestRow(
  { where, value: given, reread }: DataRecord,
  columns: ManifestColumns = [],
): ManifestRow | string {
  // A spreadsheet's header may say "File Name". A key that is spelt exactly wins.
  const plain = Object.entries(given).map(([key, cell]) => [key.trim().toLowerCase().replaceAll(" ", "_"), cell]);
  const value: Record<string, unknown> = { ...Object.fromEntries(plain), ...given };
  const has = (key: string): boolean => value[key] !== undefined && value[key] !== null;
  const missing = (name: string): string => {
    const keys = Object.keys(given).filter((key) => given[key] !== undefined && given[key] !== null);
    const found = keys.slice(0, 12).map((key) => JSON.stringify(key.slice(0, 40)));
    return `"${name}" is missing (the row has ${found.join(", ") || "nothing"})`;
  };
  for (const { replaces } of columns) for (const key of replaces) delete value[key];
  for (const { ours, theirs } of columns) {
    if (theirs === undefined) continue;
    const key = [theirs, ...Object.keys(given)].find(
      (key) => Object.hasOwn(given, key) && snakeCase(key) === snakeCase(theirs),
    );
    if (key === undefined) return missing(theirs);
    value[ours] = given[key];
  }
  const nameOf = (key: string): string => columns.find(({ ours }) => ours === key)?.theirs ?? key;
  const [pathKey, textKey] = [PATH_KEYS.find(has), TEXT_KEYS.find(has)];
  if (!pathKey || !textKey) {
    const keys = pathKey ? TEXT_KEYS : PATH_KEYS;
    const mapped = columns.find(({ replaces }) => replaces === keys)?.theirs;
    return missing(mapped ?? keys[0]);
  }
  // Hugging Face's Audio feature is { bytes, path }.
  const audio = isJsonObject(value.audio) ? value.audio : {};
  const embedded = audio.bytes instanceof Uint8Array ? embed(audio.bytes, reread?.(audio.bytes)) : undefined;
  const path = embedded ? audio.path || "the audio" : (pathKey === "audio" && audio.path) || value[pathKey];
  const text = value[textKey];
  if (typeof path !== "string" || path === "") return `"${nameOf(pathKey)}" must be the path of a file`;
  if (typeof text !== "string") return `"${nameOf(textKey)}" must be a string`;

  const [offset, duration] = [secondsOf(value.offset), secondsOf(value.duration)];
  if (Number.isNaN(offset)) return '"offset" must be a number of seconds, from 0 up';
  const badDuration = Number.isNaN(duration) ? '"duration" must be a number of seconds, from 0 up' : undefined;
  if (badDuration && offset !== undefined) return badDuration;
  return {
    where,
    path,
    embedded,
    text: textKey === "text_filepath" ? { path: text } : text,
    offset,
    duration: duration || undefined,
    skip: isSet(value._skipme ?? value.skipme) ? 'it is marked "_skipme"' : badDuration,
  };
}

/** The bytes are kept only if they cannot be read again. */
function embed(bytes: Uint8Array, reread: Reread | undefined): ManifestRow["embedded"] {
  return { size: bytes.length, read: reread ?? holding(new Uint8Array(bytes)) };
}

function holding(bytes: Uint8Array): Reread {
  return async () => bytes;
}

/** NeMo's mark is true, a number or a reason. A table spells false as text. */
function isSet(cell: unknown): boolean {
  return !/^(false|none|null|nan|0([.,]0*)?|)$/i.test(String(cell ?? "").trim());
}

/** NaN if it is not a time. A table's cells are text, perhaps with a decimal comma. */
function secondsOf(cell: unknown): number | undefined {
  const value = typeof cell === "string" ? cell.normalize("NFKC").trim().replace(",", ".") : cell;
  if (value === undefined || value === null || value === "") return undefined;
  const seconds = typeof value === "string" ? Number(value) : (numberOf(value) ?? Number.NaN);
  return seconds >= 0 && seconds < Infinity ? seconds : Number.NaN;
}
