// What the worker can tell of the visitor's own data from its first rows. What is wrong with a file is left for the
// run's plan to say.

import type { Context } from "../../../../src/browser/internal.ts";
import { layoutReader, ROW_FILE } from "../../../../src/data/index.ts";
import { blobSource, readRecords } from "../../../../src/io/index.ts";
import { isImageName, likelyImageColumn } from "../../../../src/vision/index.ts";
import { readsImages } from "../../images/jobs.ts";
import type { Task } from "../stages.ts";

export interface DataKind {
  readonly hasImages: boolean;
  /** Whether the form's model reads those images. */
  readonly readsImages: boolean;
  /** Empty unless it is rows. */
  readonly columns: readonly string[];
  /** The stage that such rows are for, unless they are running text. */
  readonly task?: Task;
}

/** So many files, and so many rows of each, tell what kind of data it is. */
const FIRST_FILES = 3;
const FIRST_ROWS = 20;
/** From the most particular on, since SFT also reads pairs. */
const LAYOUTS = { dpo: "pairs", kto: "labelled", sft: "sequences" } as const;

type Row = { value: Record<string, unknown>; inTable?: boolean };

export async function kindOfData(context: Context, files: readonly File[], model: string): Promise<DataKind> {
  const first = files.filter(({ name }) => !isImageName(name)).slice(0, FIRST_FILES);
  const rows = (await Promise.all(first.map(firstRows))).flat();
  const hasImages = files.some(({ name }) => isImageName(name)) || rows.some(hasImage);
  const columns = [...new Set(rows.flatMap(({ value }) => Object.keys(value)))];
  const known = Object.entries(LAYOUTS).find(([, kind]) => rows.some((row) => hasPrompt(read(row, kind))));
  // A table of other columns is no running text either. Its columns are still to be picked.
  const isOtherTable =
    first.some(({ name }) => ROW_FILE.test(name)) &&
    columns.length > 1 &&
    !columns.some((name) => /^\s*text\s*$/i.test(name));
  const task = (known?.[0] as Task | undefined) ?? (isOtherTable ? "sft" : undefined);
  const isRows = task !== undefined || first.some(({ name }) => !/\.(txt|md)$/i.test(name));
  return {
    hasImages,
    readsImages: hasImages && (await readsImages(context, model)),
    columns: isRows ? columns : [],
    task,
  };
}

async function firstRows(file: File): Promise<Row[]> {
  const rows: Row[] = [];
  if (/\.bin$/i.test(file.name)) return rows;
  // Text that was pasted may be a table, which only its content tells.
  const source = blobSource(file.name.replace(/\.txt$/i, ""), file);
  try {
    for await (const row of readRecords(source, () => {})) if (rows.push(row) === FIRST_ROWS) break;
  } catch {}
  return rows;
}

function read({ value, inTable }: Row, kind: (typeof LAYOUTS)[keyof typeof LAYOUTS]): object | undefined {
  try {
    return layoutReader({ kind, note() {} })(value, { inTable });
  } catch {
    return undefined;
  }
}

function hasPrompt(row: { chats?: unknown; prompt?: unknown } | undefined): boolean {
  return row?.chats !== undefined || row?.prompt !== undefined;
}

function hasImage(row: Row): boolean {
  const understood = read(row, "sequences");
  // Its other columns may still have to be named.
  return understood ? "images" in understood : Boolean(likelyImageColumn(row.value));
}
