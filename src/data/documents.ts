// The documents of a pretraining corpus. A text file is one document, however large, and comes in pieces.
// In a JSON Lines file, the "text" of each row is one.

import { InputError } from "../errors.ts";
import type { ByteSource } from "../formats/store.ts";
import { decodeText, isJsonObject, MAX_TEXT_LENGTH, parseJson } from "../formats/text.ts";

export interface Document {
  /** A row is a finished text. A file may be a slice of a longer one. */
  readonly kind: "row" | "file";
  /** The text, cut at arbitrary characters. */
  readonly pieces: AsyncIterable<string> | Iterable<string>;
}

/** Told where each skipped row or file is, and why it was skipped. */
export type SkipReport = (message: string) => void;

export function isTokenFile(source: ByteSource): boolean {
  return /\.bin$/i.test(source.name);
}

export async function* readDocuments(source: ByteSource, report: SkipReport): AsyncIterable<Document> {
  if (isTokenFile(source)) throw new InputError(`${source.name} holds tokens, not text. Give text or JSONL files.`);
  if (/\.(csv|tsv|parquet)$/i.test(source.name)) {
    throw new InputError(
      `${source.name} is a table. Save it as JSONL with a "text" key, or name it .txt to train on it as it stands.`,
    );
  }
  const start = await firstContent(source);
  if (start === undefined) report(`${source.name}: the file is empty`);
  else if (holdsRows(source.name, start)) yield* readRows(source, report);
  else yield { kind: "file", pieces: decodeText(source) };
}

/** The text of all documents, for training a tokenizer. Long ones come in pieces that end between words. */
export async function* readTexts(sources: readonly ByteSource[], report: SkipReport): AsyncIterable<string> {
  for (const source of sources) {
    for await (const document of readDocuments(source, report)) {
      let held = "";
      for await (const piece of document.pieces) {
        const wordEnd = piece.search(/(?<=\S)[ \n]/);
        const cut = wordEnd < 0 ? piece.length : wordEnd;
        if (held) yield held + piece.slice(0, cut);
        held = held ? piece.slice(cut) : piece;
      }
      if (held) yield held;
    }
  }
}

async function firstContent(source: ByteSource): Promise<string | undefined> {
  for await (const piece of decodeText(source)) if (piece.trim()) return piece;
  return undefined;
}

/** By name, or by content: rows under another name must not be trained on with their braces and escapes. */
function holdsRows(name: string, start: string): boolean {
  return /\.(jsonl?|ndjson|jsonlines)$/i.test(name) || (/^\s*(\[\s*)?\{\s*"/.test(start) && /"text"\s*:/i.test(start));
}

async function* readRows(source: ByteSource, report: SkipReport): AsyncIterable<Document> {
  let kept = 0;
  let firstProblem: string | undefined;
  for await (const [where, line] of readLines(source)) {
    const row = parseRow(where, line);
    const key = "text" in row ? "text" : Object.keys(row).find((name) => name.trim().toLowerCase() === "text");
    const text = key === undefined ? undefined : row[key];
    if (typeof text === "string" && text.trim()) {
      kept++;
      yield { kind: "row", pieces: [text] };
    } else {
      const problem = `${where}: "text" ${describeUnusable(text, row)}`;
      firstProblem ??= problem;
      report(problem);
    }
  }
  if (kept === 0) throw new InputError(`${firstProblem}.\nNo row of the file is usable: each needs a "text" string.`);
}

function describeUnusable(text: unknown, row: Record<string, unknown>): string {
  if (text !== undefined) return text === null || typeof text === "string" ? "is empty" : "is not a string";
  const keys = Object.keys(row).slice(0, 12);
  return `is missing (the row has ${keys.map((key) => JSON.stringify(key)).join(", ") || "no keys"})`;
}

function parseRow(where: string, line: string): Record<string, unknown> {
  const advice = "JSONL has one whole object on each line.";
  if (line.startsWith("[")) throw new InputError(`${where}: a JSON array. ${advice} Convert it with: jq -c '.[]'`);
  if (line === "{") throw new InputError(`${where}: JSON over several lines. ${advice} Convert it with: jq -c .`);
  const row = parseJson(where, line);
  if (!isJsonObject(row)) throw new InputError(`${where}: not a JSON object. ${advice}`);
  return row;
}

/** The lines that are not blank, each after its place in the file. */
async function* readLines(source: ByteSource): AsyncIterable<[where: string, line: string]> {
  let number = 1;
  let line = "";
  const where = (): string => `${source.name}, line ${number}`;
  for await (const piece of decodeText(source)) {
    const [first, ...rest] = piece.split("\n");
    line += first;
    if (line.length > MAX_TEXT_LENGTH) {
      throw new InputError(`${where()}: a row may have at most ${MAX_TEXT_LENGTH} characters. Split it into several.`);
    }
    for (const next of rest) {
      if (line.trim()) yield [where(), line.trim()];
      line = next;
      number++;
    }
  }
  if (line.trim()) yield [where(), line.trim()];
}
