// What can be told of a run from its folder alone, and so from any machine that sees it.

import { readFile, realpath, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { InputError } from "../../src/errors.ts";
import { checkpointSteps, type RunRecord, readMetrics, readRunRecord } from "../../src/runs/index.ts";
import { FileStore, unlessMissing } from "../host/file-store.ts";
import { type Owner, readOwner } from "../host/pid-file.ts";
import { PID_FILE } from "../host/run-lock.ts";
import type { ReportedEvent, RunReporter } from "../reporters/reporter.ts";

/** Holds the seconds that are left. It is there from a run's start to its orderly end, so a failure leaves it behind. */
const PROGRESS_FILE = ".seconds-left";
const WRITE_EVERY_MS = 1000;

export interface RunState {
  /** A dead run was killed, and a failed one ended with an error. */
  readonly status: "running" | "finished" | "stopped" | "failed" | "dead";
  readonly owner?: Owner;
  readonly record?: RunRecord;
  /** The last training line of metrics.jsonl, and the last evaluation. */
  readonly logged?: Record<string, number>;
  readonly evaluated?: Record<string, number>;
  readonly secondsLeft?: number;
  /** The step of the newest checkpoint. */
  readonly saved?: number;
}

export async function readRunState(folder: string): Promise<RunState> {
  const store = new FileStore();
  const owner = await ownerOf(folder);
  const record = await readRunRecord(store, folder);
  if (!owner && !record) throw new InputError(`${folder} is not a run folder: it has no run.json.`);
  const progress = await unlessMissing(readFile(join(folder, PROGRESS_FILE), "utf8"));
  const lines = (await readMetrics(store, folder)).reverse();
  const ended = owner ? "dead" : progress === undefined ? "stopped" : "failed";
  return {
    status: owner?.alive ? "running" : record?.outcome ? "finished" : ended,
    owner,
    record,
    logged: lines.find((line) => "loss" in line),
    evaluated: lines.find((line) => !("loss" in line)),
    secondsLeft: progress ? Number(progress) : undefined,
    saved: (await checkpointSteps(store, folder)).at(0),
  };
}

export async function ownerOf(folder: string): Promise<Owner | undefined> {
  const path = await unlessMissing(realpath(folder));
  return path === undefined ? undefined : readOwner(join(path, PID_FILE));
}

/** Keeps the time left in the run's folder, for `runner status`. */
export class StatusFile implements RunReporter {
  readonly #path: string;
  #writtenAt = Number.NEGATIVE_INFINITY;

  constructor(
    folder: string,
    private readonly hasLock: () => boolean,
  ) {
    this.#path = join(folder, PROGRESS_FILE);
  }

  async report(event: ReportedEvent): Promise<void> {
    if (event.type === "start") await this.#write("");
    // Steps may come faster than a busy disk takes them, and events would then pile up.
    if (event.type !== "step" || performance.now() - this.#writtenAt <= WRITE_EVERY_MS) return;
    await this.#write(`${event.secondsLeft}`);
    this.#writtenAt = performance.now();
  }

  /** Marks an orderly end. */
  async remove(): Promise<void> {
    if (this.hasLock()) await rm(this.#path, { force: true });
  }

  /** The file only informs, so a failure to write it is no reason to end a run. */
  async #write(text: string): Promise<void> {
    if (this.hasLock()) await writeFile(this.#path, text).catch(() => {});
  }
}
