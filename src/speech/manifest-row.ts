// One row of a manifest, with NeMo's keys or those of Hugging Face's AudioFolder.

import type { DataRecord } from "../io/records/records.ts";

export interface ManifestRow {
  readonly where: string;
  readonly path: string;
  readonly text: string | { readonly path: string };
  /** In seconds. With an offset, the duration selects a segment. Without one, the file's own duration is used. */
  readonly offset?: number;
  readonly duration?: number;
}

/** In order of preference. */
const PATH_KEYS = ["audio_filepath", "audio_filename", "file_name"];
const TEXT_KEYS = ["text", "text_filepath", "normalized_text", "transcription", "sentence"];

/** The row, or what is wrong with it. A missing transcript is an error, and an empty one means no speech. */
export function readManifestRow({ where, value: given }: DataRecord): ManifestRow | string {
  // A spreadsheet's header may say "File Name". A key that is spelt exactly wins.
  const plain = Object.entries(given).map(([key, cell]) => [key.trim().toLowerCase().replaceAll(" ", "_"), cell]);
  const value: Record<string, unknown> = { ...Object.fromEntries(plain), ...given };
  const has = (key: string): boolean => value[key] !== undefined && value[key] !== null;
  const [pathKey, textKey] = [PATH_KEYS.find(has), TEXT_KEYS.find(has)];
  if (!pathKey || !textKey) {
    const keys = Object.keys(given).filter(has).slice(0, 12);
    const found = keys.map((key) => JSON.stringify(key.slice(0, 40))).join(", ");
    return `"${(pathKey ? TEXT_KEYS : PATH_KEYS)[0]}" is missing (the row has ${found || "nothing"})`;
  }
  const [path, text] = [value[pathKey], value[textKey]];
  if (typeof path !== "string" || path === "") return `"${pathKey}" must be the path of a file`;
  if (typeof text !== "string") return `"${textKey}" must be a string`;

  const [offset, duration] = [secondsOf(value.offset), secondsOf(value.duration)];
  if (Number.isNaN(offset)) return '"offset" must be a number of seconds, from 0 up';
  if (Number.isNaN(duration) && offset !== undefined) return '"duration" must be a number of seconds, from 0 up';
  return {
    where,
    path,
    text: textKey === "text_filepath" ? { path: text } : text,
    offset,
    duration: duration || undefined,
  };
}

/** NaN if it is not a time. A table's cells are text, perhaps with a decimal comma. */
function secondsOf(cell: unknown): number | undefined {
  const value = typeof cell === "string" ? cell.trim().replace(",", ".") : cell;
  if (value === undefined || value === null || value === "") return undefined;
  const seconds = ["number", "bigint", "string"].includes(typeof value) ? Number(value) : Number.NaN;
  return seconds >= 0 && seconds < Infinity ? seconds : Number.NaN;
}
