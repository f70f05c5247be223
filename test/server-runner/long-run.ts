// A real run that a test watches and interferes with. It reads /proc, so it is for Linux.

import type { ChildProcessWithoutNullStreams } from "node:child_process";
import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished } from "vitest";
import { SPECK } from "../runs/fixtures.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { HANG_MS } from "../support/tiers.ts";
import { type Outcome, runner, TEXT } from "./runner-process.ts";

export const JOB = "pretrain --model speck.json --train-data a.txt --seq-len 8 --batch-size 2 --tune=off --log-every 1";
export const ENDLESS = `${JOB} --max-steps 1000000`;
export const TWO = "--gpus 2 --transport local";

export function folderWithJob(): string {
  const folder = temporaryFolder();
  writeFileSync(join(folder, "speck.json"), JSON.stringify(SPECK));
  writeFileSync(join(folder, "a.txt"), TEXT.repeat(4));
  return folder;
}

export async function until(what: string, isDone: () => unknown, pauseMs = 20): Promise<void> {
  const deadline = performance.now() + HANG_MS;
  while (!isDone()) {
    if (performance.now() > deadline) throw new Error(`Gave up waiting for ${what}.`);
    await sleep(pauseMs);
  }
}

export class Launch {
  readonly ended: Promise<Outcome>;
  child!: ChildProcessWithoutNullStreams;
  stderr = "";
  #outcome: Outcome | undefined;

  constructor(folder: string, line: string) {
    this.ended = runner(folder, line, (child, stderr) => Object.assign(this, { child, stderr }));
    this.ended.then((outcome) => (this.#outcome = outcome));
  }

  get pid(): number {
    return this.child.pid as number;
  }

  get hasEnded(): boolean {
    return this.#outcome !== undefined;
  }

  /** It fails if the run ends first. */
  async until(what: string, isDone: () => unknown, pauseMs?: number): Promise<void> {
    let done: unknown;
    const isOver = (): unknown => {
      done = isDone();
      return done || this.hasEnded;
    };
    await until(what, isOver, pauseMs);
    if (!done) throw new Error(`The run ended before ${what}: ${JSON.stringify(this.#outcome)}`);
  }

  /** Until it logs, from now on, this step or a later one. */
  reaches(step = 1): Promise<void> {
    const from = this.stderr.length;
    const last = (): number => Number([...this.stderr.slice(from).matchAll(/^step (\d+)\/\d+ {2}loss/gm)].at(-1)?.[1]);
    return this.until(`step ${step}`, () => last() >= step, 5);
  }
}

function fromProc(pid: number | string, name: string): string {
  try {
    return readFileSync(`/proc/${pid}/${name}`, "utf8");
  } catch {
    return "";
  }
}

/** R or S when it runs, T when it is stopped, and undefined once it is dead. */
export function stateOf(pid: number): string | undefined {
  return /^State:\s+([^ZX\s])/m.exec(fromProc(pid, "status"))?.[1];
}

export function descendants(root: number): number[] {
  const all = readdirSync("/proc").filter((name) => /^\d+$/.test(name));
  const parents = all.map((pid) => Number(/^PPid:\s+(\d+)/m.exec(fromProc(pid, "status"))?.[1]));
  const below = (pid: number): number[] =>
    all.flatMap((child, at) => (parents[at] === pid ? [Number(child), ...below(Number(child))] : []));
  return below(root);
}

/** Those of a supervisor's processes that run this program of ours, in no order. */
export function running(supervisor: number, program: string): number[] {
  return descendants(supervisor).filter((pid) => {
    const words = fromProc(pid, "cmdline").split("\0");
    return words[0] === process.execPath && words.some((word) => word.endsWith(`/${program}.js`));
  });
}

/** The process ids of two ranks, in their order. */
export function ranksOf(supervisor: number, run: string): number[] {
  const first = Number(readFileSync(join(run, ".writer.pid"), "utf8"));
  const ranks = running(supervisor, "supervised-rank");
  expect(ranks).toContain(first);
  return [first, ...ranks.filter((pid) => pid !== first)];
}

/** Sends a signal to a process that may have just ended. */
export function signal(pid: number, name: NodeJS.Signals): void {
  if (stateOf(pid)) {
    try {
      process.kill(pid, name);
    } catch {}
  }
}

export async function freeze(pid: number): Promise<void> {
  process.kill(pid, "SIGSTOP");
  await until("a process to stop", () => stateOf(pid) === "T", 1);
}

export function allEnd(pids: number[]): Promise<void> {
  return until("all processes to end", () => !pids.some(stateOf));
}

/** The process in train.pid, which is ended with the test. */
export function ownerOf(run: string): number {
  const pid = Number(readFileSync(join(run, "train.pid"), "utf8"));
  onTestFinished(async () => {
    if (!existsSync(join(run, "train.pid"))) return;
    const all = [pid, ...descendants(pid)];
    signal(pid, "SIGKILL");
    await allEnd(all);
  });
  return pid;
}

export function loggedSteps(run: string): { step: number; loss: number }[] {
  const lines = readFileSync(join(run, "metrics.jsonl"), "utf8").trim().split("\n");
  return lines.map((line) => JSON.parse(line)).map(({ step, loss }) => ({ step, loss }));
}
