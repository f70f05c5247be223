// Compiles WGSL modules on a real GPU's driver, in a process of its own.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, createReadStream, mkdtempSync, openSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import type { Capabilities } from "../../src/gpu/device.ts";
import type { Module } from "../../src/gpu/kernel.ts";
import { BenchError } from "../figures.ts";
import { readStatistics, type Statistics } from "./assembly.ts";
import { type Driver, nodeOn } from "./mesa.ts";

export const RESULT = "Result: ";

/** A browser always has WebGPU's robustness (bounds checks) on. The runner turns it off for built-in tasks. */
export const HOSTS = ["browser", "runner"] as const;
export type Host = (typeof HOSTS)[number];

export interface Compiled {
  /** Empty if it compiled. */
  readonly problem: string;
  readonly statistics?: Statistics;
}

const SCRIPT = fileURLToPath(new URL("compile-on-driver.ts", import.meta.url));

export async function capabilitiesOf(driver: Driver): Promise<Capabilities> {
  return (await compileOn(driver, [])).capabilities;
}

/** The modules must differ from one another. Statistics take NVIDIA's compiler seconds a shader to print. */
export async function compileOn(
  driver: Driver,
  modules: readonly Module[],
  { host = "runner", statistics = false }: { host?: Host; statistics?: boolean } = {},
): Promise<{ capabilities: Capabilities; results: Compiled[] }> {
  const { command, env } = nodeOn(driver, statistics);
  const folder = mkdtempSync(join(tmpdir(), "shadergrad-driver-"));
  try {
    // A pipe that is full would fail the compiler's writes, since Node makes it non-blocking.
    const log = openSync(join(folder, "log"), "w");
    const args = [...command.slice(1), "--import", "tsx", SCRIPT, host];
    const child = spawn(command[0], args, { env, stdio: ["pipe", log, log] });
    closeSync(log);
    child.stdin?.on("error", () => {}).end(JSON.stringify(modules));
    const [code, signal] = await once(child, "close");

    let capabilities: Capabilities | undefined;
    const results: Compiled[] = [];
    let lines: string[] = [];
    for await (const line of createInterface(createReadStream(join(folder, "log")))) {
      if (!line.startsWith(RESULT)) {
        lines.push(line);
        continue;
      }
      const result: Capabilities | string = JSON.parse(line.slice(RESULT.length));
      if (typeof result !== "string") capabilities = result;
      else
        results.push({
          problem: result,
          statistics: statistics && !result ? readStatistics(driver, lines) : undefined,
        });
      lines = [];
    }
    if (code === 0 && capabilities) return { capabilities, results };
    const where = `after ${results.length} of ${modules.length} shaders`;
    throw new BenchError(`The ${driver} driver ended with ${signal ?? code} ${where}:\n${lines.slice(-20).join("\n")}`);
  } finally {
    rmSync(folder, { recursive: true });
  }
}
