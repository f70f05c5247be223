// One Python process for a whole test file, since importing torch takes longer than most cases do.

import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { existsSync } from "node:fs";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { afterAll } from "vitest";
import { PARITY_ENVIRONMENT, pythonIn } from "./python.ts";

/** Calls a function that the script has passed to `serve`. Arguments and result are JSON. */
export type Ask = <Result = unknown>(command: string, ...args: unknown[]) => Promise<Result>;

/** The process starts at the first question, and ends with the test file. */
export function oracle(script: string): Ask {
  let child: ChildProcessWithoutNullStreams | undefined;
  let log = "";
  const waiting: ((answer: { result?: unknown; error?: string }) => void)[] = [];
  afterAll(() => void child?.kill());

  function start(): ChildProcessWithoutNullStreams {
    const python = pythonIn(PARITY_ENVIRONMENT);
    if (!existsSync(python)) throw new Error(`${python} is missing. \`npm run test:parity\` installs it.`);
    const started = spawn(python, [fileURLToPath(new URL(script, import.meta.url))], {
      env: { ...process.env, PYTHONUTF8: "1", PYTHONDONTWRITEBYTECODE: "1", HF_HUB_OFFLINE: "1" },
    });
    started.stderr.on("data", (text) => {
      log += text;
    });
    createInterface(started.stdout).on("line", (line) => waiting.shift()?.(JSON.parse(line)));
    started.on("close", (status, signal) => {
      child = undefined;
      for (const answer of waiting.splice(0)) answer({ error: `It ended with ${signal ?? status}.\n${log}` });
    });
    return started;
  }

  return <Result>(command: string, ...args: unknown[]) =>
    new Promise<Result>((resolve, reject) => {
      child ??= start();
      waiting.push(({ result, error }) =>
        error ? reject(new Error(`${script}: ${error}`)) : resolve(result as Result),
      );
      child.stdin.write(`${JSON.stringify([command, ...args])}\n`);
    });
}
