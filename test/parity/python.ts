// Runs the Python side of a parity test, in the environment that `npm run test:parity` installs.

import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

export const PARITY_ENVIRONMENT: string = fileURLToPath(new URL("../../.cache/venv", import.meta.url));

export function pythonIn(environment: string): string {
  return join(environment, process.platform === "win32" ? "Scripts/python.exe" : "bin/python");
}

/** Returns the script's standard output. If it fails, the error holds its standard error. */
export function runPython(script: URL, args: string[]): string {
  const python = pythonIn(PARITY_ENVIRONMENT);
  if (!existsSync(python)) throw new Error(`${python} is missing. \`npm run test:parity\` installs it.`);
  const path = fileURLToPath(script);
  const { status, signal, stdout, stderr, error } = spawnSync(python, [path, ...args], {
    encoding: "utf8",
    maxBuffer: 2 ** 28,
    env: { ...process.env, PYTHONUTF8: "1", PYTHONDONTWRITEBYTECODE: "1" },
  });
  if (error) throw error;
  if (status !== 0) throw new Error(`${path} ended with ${signal ?? `exit code ${status}`}:\n${stderr}`);
  return stdout;
}
