// Reads the documents of a pretraining corpus. A text file is one document, however large, and is streamed in pieces.
// In a file of rows, each row's "text" is one document.

import { InputError } from "../../errors.ts";
import { readRecords, type SkipReport, sniffFormat } from "../../io/records/records.ts";
import type { ByteSource } from "../../io/store.ts";
import { decodeText } from "../../io/text.ts";
import { ROW_FILE } from "./splits.ts";

export interface Document {
  /** A row is a complete text, so EOS follows it. A file may be a slice of a longer text. */
  readonly kind: "row" | "file";
  /** The text, split at arbitrary characters. */
  readonly pieces: AsyncIterable<string> | Iterable<string>;
}

export function isTokenFile(source: ByteSource): boolean {
  return /\.bin$/i.test(source.name);
}

export async function* readDocuments(source: ByteSource, report: SkipReport): AsyncIterable<Document> {
  if (isTokenFile(source)) throw new InputError(`${source.name} holds tokens, not text. Give text or JSONL files.`);
  const { format, start } = await sniffFormat(source);
  // JSON in a .txt file must not be trained on with its braces and escapes.
  const looksLikeRows = format === "parquet" || (/^(\[\s*)?\{\s*"/.test(start) && /"text"\s*:/i.test(start));
  if (format === "empty") report(`${source.name}: the file is empty`);
  else if (looksLikeRows || ROW_FILE.test(source.name)) yield* readRows(source, report);
  else yield { kind: "file", pieces: decodeText(source) };
}

/** The text of all documents, for training a tokenizer. Long ones come in pieces that end between words. */
export async function* readTexts(sources: readonly ByteSource[], report: SkipReport): AsyncIterable<string> {
  for (const source of sources) {
    for await (const document of readDocuments(source, report)) {
      let pending = "";
      for await (const piece of document.pieces) {
        const wordEnd = piece.search(/(?<=\S)[ \n]/);
        const split = wordEnd < 0 ? piece.length : wordEnd;
        if (pending) yield pending + piece.slice(0, split);
        pending = pending ? piece.slice(split) : piece;
      }
      if (pending) yield pending;
    }
  }
}

async function* readRows(source: ByteSource, report: SkipReport): AsyncIterable<Document> {
  let kept = 0;
  let firstProblem: string | undefined;
  const skip: SkipReport = (problem) => {
    firstProblem ??= problem;
    report(problem);
  };
  for await (const { where, value: row } of readRecords(source, skip)) {
    const key = "text" in row ? "text" : Object.keys(row).find((name) => name.trim().toLowerCase() === "text");
    const text = key === undefined ? undefined : row[key];
    if (typeof text === "string" && text.trim()) {
      kept++;
      yield { kind: "row", pieces: [text] };
    } else skip(`${where}: "text" ${describeUnusable(text, row)}`);
  }
  if (kept > 0) return;
  if (firstProblem) throw new InputError(`${firstProblem}.\nNo row of the file is usable: each needs a "text" string.`);
  report(`${source.name}: the file has no rows`);
}

function describeUnusable(text: unknown, row: Record<string, unknown>): string {
  if (text !== undefined) return text === null || typeof text === "string" ? "is empty" : "is not a string";
  const keys = Object.keys(row).slice(0, 12);
  return `is missing (the row has ${keys.map((key) => JSON.stringify(key)).join(", ") || "no keys"})`;
}
