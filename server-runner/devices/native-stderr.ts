// While they look for adapters, Dawn and the drivers print warnings that mean nothing to a user, such as one for
// each driver that is not there. Native code writes straight to file descriptor 2, past `process.stderr`, so the
// only way to hold it back is to point that descriptor at a file for a moment.

import { randomUUID } from "node:crypto";
import { closeSync, fstatSync, openSync, readSync, unlinkSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

const STDERR = 2;

/** Runs a synchronous action and returns what it printed. No other JavaScript runs meanwhile, so none loses output. */
export type Capture = <T>(action: () => T) => { result: T; printed: string };

const passThrough: Capture = (action) => ({ result: action(), printed: "" });

/** Captures on Linux, where the noise is. Elsewhere, or with no temporary folder, output passes through. */
export async function stderrCapture(): Promise<Capture> {
  if (process.platform !== "linux") return passThrough;
  const { default: koffi } = await import("koffi");
  const libc = koffi.load(null);
  const dup: (from: number) => number = libc.func("int dup(int)");
  const dup2: (from: number, to: number) => number = libc.func("int dup2(int, int)");

  return (action) => {
    const file = openNamelessFile();
    if (file === undefined) return passThrough(action);
    const original = dup(STDERR);
    dup2(file, STDERR);
    try {
      const result = action();
      const bytes = Buffer.alloc(fstatSync(file).size);
      readSync(file, bytes, 0, bytes.length, 0);
      return { result, printed: bytes.toString() };
    } finally {
      dup2(original, STDERR);
      closeSync(original);
      closeSync(file);
    }
  };
}

function openNamelessFile(): number | undefined {
  const path = join(tmpdir(), `shadergrad-${randomUUID()}`);
  try {
    const file = openSync(path, "wx+");
    unlinkSync(path);
    return file;
  } catch {
    return undefined;
  }
}
