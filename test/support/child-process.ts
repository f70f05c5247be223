// Runs TypeScript in a Node process of its own, for what a test cannot see from inside: exit codes, native output,
// and state that a process sets up only once.

import { type SpawnSyncReturns, spawnSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { HANG_MS } from "./tiers.ts";

const ROOT = fileURLToPath(new URL("../..", import.meta.url));

interface ChildOptions {
  /** Added to this process's environment. An undefined value removes the variable. */
  env?: Record<string, string | undefined>;
  nodeFlags?: string[];
  timeoutMs?: number;
}

/**
 * Imports in `source` start at the project's root: `import { startDawn } from "./server-runner/devices/dawn.ts"`. The product's
 * come from dist/, unless a test's or a benchmark's file is imported too, which needs tsx.
 */
export function runInChild(source: string, options: ChildOptions = {}): SpawnSyncReturns<string> {
  const { env = {}, nodeFlags = [], timeoutMs = HANG_MS } = options;
  const built = source.replace(/"\.\/((?:src|server-runner)\/[\w/-]+)\.ts"/g, '"./dist/$1.js"');
  const needsTsx = [built, ...nodeFlags].some((text) => /\.ts("|$)/.test(text));
  const [loader, program] = needsTsx ? [["--import", "tsx"], source] : [[], built];
  return spawnSync(process.execPath, [...loader, ...nodeFlags, "--input-type=module", "--eval", program], {
    cwd: ROOT,
    env: { ...process.env, ...env },
    encoding: "utf8",
    timeout: timeoutMs,
  });
}
