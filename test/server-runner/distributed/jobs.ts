// Starts jobs for the tests, and finds the processes that belong to one.

import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { expect, onTestFinished } from "vitest";
import { findMpi } from "../../../server-runner/distributed/mpi-install.ts";
import type { StartOptions } from "../../../server-runner/distributed/start.ts";

const SCRIPT = fileURLToPath(new URL("job-script.mjs", import.meta.url));

export const mpi = findMpi();
/** In CI, a test that lacks MPI runs and fails. */
export const skipMpi = !mpi && !process.env.CI;
export const TRANSPORTS = skipMpi ? (["local"] as const) : (["local", "mpi"] as const);

/** Where `npm test` installs MPICH, as a PATH that puts it first. */
const MPICH = fileURLToPath(new URL("../../../.cache/mpich/bin", import.meta.url));
export const WITH_MPICH = { PATH: `${MPICH}:${process.env.PATH}` };
export const skipMpich = !existsSync(MPICH) && !process.env.CI;

/** The start of a command with which a user would start the ranks on this machine. */
export function userMpirun(count: number): string[] {
  const own =
    "--allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo";
  return ["mpirun", ...(mpi?.family === "Open MPI" ? own.split(" ") : []), "-n", `${count}`];
}

export function start([program, ...args]: string[], { env = {}, cwd }: { env?: NodeJS.ProcessEnv; cwd?: string } = {}) {
  const mark = randomUUID();
  const child = spawn(program, args, { cwd, env: { ...process.env, ...env, SHADERGRAD_TEST_JOB: mark } });
  const printed = { stdout: "", stderr: "" };
  for (const stream of ["stdout", "stderr"] as const) {
    child[stream].setEncoding("utf8").on("data", (text) => {
      printed[stream] += text;
    });
  }
  /** The job's live processes, known by the variable that they inherit. Only Linux shows them. */
  const processes = (): number[] =>
    (existsSync("/proc") ? readdirSync("/proc") : [])
      .map(Number)
      .filter((pid) => pid && environmentOf(pid).includes(mark));
  onTestFinished(() => {
    child.kill("SIGKILL");
    for (const pid of processes()) process.kill(pid, "SIGKILL");
  });
  const closed = once(child, "close");
  return {
    child,
    printed,
    processes,
    /** The ranks' ids, once all are under way. */
    async running(): Promise<number[]> {
      await expect.poll(() => printed.stderr).toMatch(/Running as .*\./);
      return printed.stderr
        .split(/Running as (.*)\./)[1]
        .split(" ")
        .map(Number);
    },
    /** The outcome. No process may be left behind. */
    async ended() {
      const [code, signal] = await closed;
      await expect.poll(processes).toEqual([]);
      return { code: code ?? signal, ...printed };
    },
  };
}

export function startJob(
  settings: Omit<StartOptions, "args"> & { scene: string },
  { under = [], args = [], ...options }: { under?: string[]; args?: string[] } & Parameters<typeof start>[1] = {},
): ReturnType<typeof start> {
  return start([...under, process.execPath, SCRIPT, JSON.stringify(settings), ...args], options);
}

function environmentOf(pid: number): string {
  try {
    return readFileSync(`/proc/${pid}/environ`, "utf8");
  } catch {
    return "";
  }
}
