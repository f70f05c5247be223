// The real command line, in a process of its own.

import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { fileURLToPath } from "node:url";
import { onTestFinished } from "vitest";

export const MAIN = fileURLToPath(new URL("../../dist/server-runner/main.js", import.meta.url));

export const SMALL = "--model nano --seq-len 16 --batch-size 2 --tune off";
export const TEXT = "Call me Ishmael. Some years ago, never mind how long precisely, I thought I would sail about.\n";

export interface Outcome {
  /** The exit code, or the signal that killed it. */
  code: number | string | null;
  stdout: string;
  stderr: string;
}

/** `line` is split at spaces. `watch` is called with all of standard error so far, whenever there is more. */
export function runner(
  cwd: string,
  line: string,
  watch?: (child: ChildProcessWithoutNullStreams, stderr: string) => void,
): Promise<Outcome> {
  const env = { ...process.env, npm_command: undefined };
  const child = spawn(process.execPath, [MAIN, ...line.split(" ")], { cwd, env });
  onTestFinished(() => void child.kill("SIGKILL"));
  const printed = { stdout: "", stderr: "" };
  child.stdout.setEncoding("utf8").on("data", (text) => {
    printed.stdout += text;
  });
  child.stderr.setEncoding("utf8").on("data", (text) => {
    printed.stderr += text;
    watch?.(child, printed.stderr);
  });
  watch?.(child, "");
  return new Promise((resolve) => child.on("close", (code, signal) => resolve({ code: code ?? signal, ...printed })));
}
