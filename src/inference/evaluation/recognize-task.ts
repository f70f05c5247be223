// Which task a data set is for, by the columns of its first rows.

import { fieldsOf, snakeCase } from "../../data/chat/messages.ts";
import { type Column, isBlank, namesOf } from "../../data/datasets/columns.ts";
import { LABEL_NAMES, labelOf } from "../../data/datasets/labels.ts";
import { ROW_FILE } from "../../data/datasets/splits.ts";
import type { Host } from "../../host.ts";
import { readRecords, sniffFormat } from "../../io/records/records.ts";
import { isJsonObject } from "../../io/text.ts";
import type { Settings } from "../../runs/config/config.ts";
import { type InputFile, openValidation } from "../../runs/data-files.ts";
import { isImageName } from "../../vision/rows/names.ts";

const SAMPLED_ROWS = 32;
const AUDIO_FILE = /\.(wav|flac|mp3|ogg|opus)$/i;

type Row = Record<string, unknown>;

export async function recognizeTask(
  host: Host,
  settings: Partial<Settings>,
  signal?: AbortSignal,
): Promise<Settings["task"]> {
  const files = await openValidation(host, settings.valData ?? [], settings, signal);
  const rows: Row[] = [];
  for (const file of files) {
    // Text has no columns, and images and clips may lie beside the rows that name them.
    if (!ROW_FILE.test(file.name) && !(await isParquet(file))) continue;
    for await (const { value } of readRecords(file, () => {})) {
      if (isJsonObject(value) && rows.push(value) === SAMPLED_ROWS) return taskOfRows(rows, settings);
    }
  }
  return taskOfRows(rows, settings);
}

async function isParquet(file: InputFile): Promise<boolean> {
  const magic = new TextDecoder().decode(await file.read(0, Math.min(4, file.size)));
  return magic === "PAR1" && (await sniffFormat(file)).format === "parquet";
}

export function taskOfRows(
  given: readonly Row[],
  { columns, chat, systemPrompt }: Partial<Settings> = {},
): Settings["task"] {
  const rows = given.map((row) => renamed(row, columns ?? {}));
  const valuesOf = (names: string[]): unknown[] =>
    rows.flatMap((row) => names.map((name) => row[name])).filter((value) => value !== null && !isBlank(value));
  const has = (...columns: Column[]): boolean => valuesOf(columns.flatMap(namesOf)).length > 0;
  const paths = valuesOf(["file_name", "path"]);
  if (valuesOf(["audio_filepath", "audio_filename", "audio"]).length > 0) return "asr";
  if (paths.some((path) => AUDIO_FILE.test(String(path)))) return "asr";
  const isCaption = valuesOf(["file_name"]).some(isImageName);
  const shapesPrompts = columns || chat || systemPrompt;
  if (valuesOf(["text"]).some((text) => typeof text === "string") && !isCaption && !shapesPrompts) return "pretrain";
  if (has("chosen") && has("rejected")) return "dpo";
  const labels = valuesOf(LABEL_NAMES);
  if (has("completion", "messages") && labels.length > 0 && labels.every((label) => labelOf(label) !== undefined))
    return "kto";
  if (has("completion", "chosen", "messages", "text") || isCaption) return "sft";
  const asks = has("prompt", "instruction", "question") || valuesOf(["problem", "query"]).length > 0;
  return asks ? "grpo" : has("image") || shapesPrompts ? "sft" : "pretrain";
}

/** The row under our column names. */
function renamed(row: Row, columns: Record<string, string>): Row {
  const fields: Row = fieldsOf(row);
  const mapped = Object.entries(columns).map(([ours, theirs]) => [snakeCase(ours), snakeCase(theirs)]);
  const dropped = mapped.map(([, theirs]) => [theirs, undefined]);
  return { ...fields, ...Object.fromEntries([...dropped, ...mapped.map(([ours, theirs]) => [ours, fields[theirs]])]) };
}
