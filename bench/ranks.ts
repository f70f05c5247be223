// `npm run bench:ranks`: how fast each transport is, and how much faster two ranks train than one. Every rank, the lone
// one too, has one core and the same batch, so that with a software adapter a core stands for a GPU. It needs Linux.

import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { findMpi } from "../server-runner/distributed/mpi-install.ts";
import { type StartOptions, startRanks } from "../server-runner/distributed/start.ts";

const LEAST_SPEEDUP = 1.7;

type Transport = "local" | "mpi";
const transports: Transport[] = findMpi() ? ["local", "mpi"] : ["local"];

async function run(file: string, options: StartOptions): Promise<void> {
  const { code, message } = await startRanks({ ...options, script: fileURLToPath(new URL(file, import.meta.url)) })
    .ended;
  if (code !== 0) throw new Error(message ?? `${file} ended with exit code ${code}.`);
}

/** The first and the last of those that this process may use. Neighbours are often two threads of one core. */
function twoCores(): string[] {
  const cores: string[] =
    /Cpus_allowed_list:(.*)/.exec(readFileSync("/proc/self/status", "utf8"))?.[1].match(/\d+/g) ?? [];
  if (cores.length < 2) throw new Error("This benchmark needs two cores.");
  return [cores[0], cores[cores.length - 1]];
}

async function train(
  transport: Transport,
): Promise<{ adapter: string; alone: number; apart: number; together: number }> {
  const out = mkdtempSync(join(tmpdir(), "shadergrad-bench-"));
  try {
    // lavapipe would otherwise start a thread for each core of the machine.
    await run("ranks-training.ts", { count: 2, transport, args: [out, ...twoCores()], env: { LP_NUM_THREADS: "1" } });
    return JSON.parse(readFileSync(join(out, "speed.json"), "utf8"));
  } finally {
    rmSync(out, { recursive: true, force: true });
  }
}

console.log("| Transport | Ranks | All-reduce of 64 MiB, GB/s | All-gather of 256 bytes a rank, microseconds |");
console.log("| --- | --- | --- | --- |");
for (const transport of transports) {
  for (const count of [2, 8]) await run("all-reduce.ts", { count, transport, args: [] });
}

console.log(
  "\n| Transport | Tokens/s, one rank | Two ranks | Ratio | Two separate runs | Adapter |\n| --- | --- | --- | --- | --- | --- |",
);
for (const transport of transports) {
  const { adapter, alone, apart, together } = await train(transport);
  const ratio = together / alone;
  console.log(
    `| ${transport} | ${Math.round(alone)} | ${Math.round(together)} | ${ratio.toFixed(2)}x | ${(apart / alone).toFixed(2)}x | ${adapter} |`,
  );
  if (ratio >= LEAST_SPEEDUP) continue;
  console.error(`Two ranks should be at least ${LEAST_SPEEDUP}x as fast as one. Is the machine idle?`);
  process.exitCode = 1;
}
