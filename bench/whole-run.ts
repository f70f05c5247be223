// Runs the runner's own commands, as a user would, with WebGPU's calls counted.

import { spawnSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { BenchError } from "./figures.ts";
import type { ProcessCounts } from "./report-counts.ts";

export type Flags = Record<string, string | number | boolean>;
export type Metrics = Record<string, number>;

const MAIN = fileURLToPath(new URL("../server-runner/main.ts", import.meta.url));
const PRELOADS = ["--import", "tsx", "--import", new URL("report-counts.ts", import.meta.url).href];

let scratch: string | undefined;

/** A path in a folder that is removed when the process ends. */
export function scratchPath(name: string): string {
  if (!scratch) {
    const folder = mkdtempSync(join(tmpdir(), "shadergrad-bench-"));
    process.on("exit", () => rmSync(folder, { recursive: true, force: true }));
    scratch = folder;
  }
  return join(scratch, name);
}

export function runner(command: string, flags: Flags, nodeFlags: string[] = []): ProcessCounts & { output: string } {
  const args = [command, ...Object.entries(flags).flatMap(([flag, value]) => [`--${flag}`, `${value}`])];
  console.error(`runner ${args.join(" ")}`);
  const { status, stdout, stderr } = spawnSync(process.execPath, [...nodeFlags, ...PRELOADS, MAIN, ...args], {
    encoding: "utf8",
    maxBuffer: 2 ** 28,
  });
  const counts = /WebGPU counts: (.*)/.exec(stderr);
  if (status !== 0 || !counts) throw new BenchError(`That command failed:\n${stderr}`);
  return { ...JSON.parse(counts[1]), output: stdout };
}

export interface Pretrained extends ProcessCounts {
  adapter: string;
  /** Of each logged step. All are finite and above 0. */
  losses: number[];
  /** The last evaluation's loss, or NaN if there was none. */
  evalLoss: number;
}

let runs = 0;

/** Pretrains the `tiny` preset, which is the reference model. */
export function pretrain(flags: Flags): Pretrained {
  const out = scratchPath(`run-${++runs}`);
  const counts = runner("pretrain", { model: "tiny", "log-every": 1, ...flags, out });
  const text = readFileSync(join(out, "metrics.jsonl"), "utf8");
  const lines = text
    .trim()
    .split("\n")
    .map((line): Metrics => JSON.parse(line));
  const losses = lines.filter((line) => "loss" in line).map(({ loss }) => loss);
  if (losses.length === 0 || !losses.every((loss) => Number.isFinite(loss) && loss > 0)) {
    throw new BenchError(`That run's losses cannot be right: ${losses.join(", ") || "there are none"}.`);
  }
  const { adapter }: { adapter: string } = JSON.parse(readFileSync(join(out, "run.json"), "utf8"));
  return {
    ...counts,
    adapter,
    losses,
    evalLoss: lines.findLast((line) => "eval_loss" in line)?.eval_loss ?? Number.NaN,
  };
}
