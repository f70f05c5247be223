// All that the runner prints: results on standard output, and progress on standard error. On a terminal, one status
// line stays below the rest and is drawn again in place.

import { closeSync } from "node:fs";
import { isatty } from "node:tty";
import { hasCode } from "../host/file-store.ts";

const ERASE_LINE = "\r\x1b[K";

let status = "";
let copy: ((line: string) => void) | undefined;

/** A reader may leave early, as `head` does, and a terminal may close. That is no failure, and a run goes on. */
export function watchOutput(): void {
  process.stderr.on("error", () => {});
  process.stdout.on("error", (error) => {
    if (hasCode(error, "EPIPE", "ECONNRESET", "EIO")) return;
    tell(`Error: cannot write to standard output: ${error.message}`);
    process.exitCode = 1;
  });
  // As it exits, Node restores each terminal that is still open, and aborts if one has hung up.
  const terminals = [0, 1, 2].filter(isatty);
  process.on("exit", () => {
    for (const descriptor of terminals) if (!isatty(descriptor)) closeSync(descriptor);
  });
}

/** A model or a file may hold any character, and a terminal would obey some. They are shown as `\x1b`. */
export function printable(text: string): string {
  return text.replace(/(?![\n\t])\p{Cc}/gu, (control) => `\\x${control.charCodeAt(0).toString(16).padStart(2, "0")}`);
}

export function print(result: string): void {
  writeLine(process.stdout, result);
}

export function tell(progress: string): void {
  writeLine(process.stderr, progress);
}

/** From now on every line also goes to `sink`, or with none, no longer does. */
export function copyOutputTo(sink?: (line: string) => void): void {
  copy = sink;
}

/** A line for that copy alone. */
export function record(text: string): void {
  copy?.(`${printable(text)}\n`);
}

function writeLine(stream: NodeJS.WriteStream, text: string): void {
  record(text);
  if (status) process.stderr.write(ERASE_LINE);
  stream.write(`${printable(text)}\n`);
  if (status) process.stderr.write(status);
}

/** The room for a status line, or 0 where there can be none. The last column stays free, since it wraps. */
export function statusWidth(): number {
  return process.stderr.isTTY && process.env.TERM !== "dumb" ? (process.stderr.columns || 80) - 1 : 0;
}

/** An empty line takes the status away. */
export function showStatus(line: string): void {
  const fitted = line.slice(0, statusWidth());
  if (fitted !== status) process.stderr.write(ERASE_LINE + fitted);
  status = fitted;
}

/** A command line that the user can paste. */
export function commandLine(...words: string[]): string {
  return [process.env.npm_command === "exec" ? "npx runner" : "runner", ...words.map(quoted)].join(" ");
}

export function quoted(word: string): string {
  if (/^[\w@%+=:,./-]+$/.test(word)) return word;
  return process.platform === "win32" ? `"${word}"` : `'${word.replaceAll("'", "'\\''")}'`;
}
