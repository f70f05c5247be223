// `--report-to`: Weights & Biases and Trackio. Each one's Python client runs in a process of its own (tracker.py), which
// is fed JSON lines. Training never waits for it. The flags are the runner's alone, so run.json cannot hold them.

import { type ChildProcessWithoutNullStreams, execFile, spawn } from "node:child_process";
import { basename, isAbsolute, resolve } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { z } from "zod";
import { InputError } from "../../src/errors.ts";
import { WEB_ADDRESS } from "../../src/io/index.ts";
import { optionsOf, readMetrics, readRunRecord, TYPES } from "../../src/runs/index.ts";
import { tell } from "../cli/terminal.ts";
import { FileStore } from "../host/file-store.ts";
import type { ReportedEvent, RunReporter } from "./reporter.ts";
import { tagged } from "./tensorboard.ts";

const TRACKERS = ["wandb", "trackio"] as const;
const DESTINATION = TYPES.choice([...TRACKERS, "tensorboard", "none"]);
const PYTHON = process.platform === "win32" ? "python" : "python3";
const SCRIPT = fileURLToPath(new URL("tracker.py", import.meta.url));
/** tracker.py's exit code. */
const MISSING_CLIENT = 3;
/** How long a client may take to send the rest, once the run is over. */
const FINISH_MS = 30_000;

const option = optionsOf("Long runs");

export const TRACKER_FLAGS = z.object({
  reportTo: option(
    {
      schema: z.preprocess((value) => String(value).match(/[^\s,]+/g) ?? [], z.array(DESTINATION.schema)),
      expected: `one or more of ${DESTINATION.choices?.join(", ")}`,
      kind: "list",
      placeholder: "NAME...",
    },
    undefined,
    "Also reports to wandb or trackio, or both. tensorboard and none add nothing, since every run writes tensorboard/",
  ),
  runName: option(
    { ...TYPES.text, schema: z.union([z.string(), z.number().transform(String)]) },
    undefined,
    "The run's name in wandb or trackio. By default, its folder's",
  ),
  logCompletions: option(TYPES.flag, false, "Also sends GRPO's prompts and completions to wandb or trackio"),
});

type TrackerSettings = Partial<z.output<typeof TRACKER_FLAGS>>;
type TrackerName = (typeof TRACKERS)[number];

/** The trackers that were asked for. Throws if one's client is not installed. */
export async function checkTrackers({ reportTo = [] }: TrackerSettings): Promise<TrackerName[]> {
  const names = TRACKERS.filter((name) => reportTo.includes(name));
  for (const name of names) {
    await promisify(execFile)(PYTHON, [SCRIPT, name, "--check"], { timeout: FINISH_MS }).catch((error) => {
      const cause =
        error.code === MISSING_CLIENT
          ? `${error.stdout.trim()} does not have it`
          : `${PYTHON} ${error.code === "ENOENT" ? "is not on PATH" : `failed (${error.message.trim()})`}`;
      throw new InputError(
        `--report-to ${name} needs the Python package ${name}, and ${cause}. ` +
          `Run "${PYTHON} -m pip install ${name}", or activate an environment that has it.`,
      );
    });
  }
  return names;
}

export class Tracker implements RunReporter {
  readonly #folder: string;
  #child: ChildProcessWithoutNullStreams | undefined;
  #exited: Promise<void> | undefined;
  /** Entries go out in order, and the first wait for the run's files to be read. */
  #sending: Promise<void> | undefined;
  #hasGivenUp = false;
  #hasFailed = false;

  constructor(
    private readonly name: TrackerName,
    private readonly settings: TrackerSettings & { out: string },
    private readonly finishMs = FINISH_MS,
  ) {
    this.#folder = resolve(settings.out);
  }

  report(event: ReportedEvent): void {
    if (event.type === "failure") this.#hasFailed = true;
    if (event.type === "completions" && !this.settings.logCompletions) return;
    const entry = entryOf(event);
    // By any of these events, run.json is written. A run that was already finished has only its end.
    if (!entry && !(event.type === "end" && event.status !== "cancelled")) return;
    this.#sending ??= this.#open().catch((error) => this.#giveUp(String(error)));
    if (entry) this.#sending = this.#sending.then(() => this.#send(entry));
  }

  async close(): Promise<void> {
    await this.#sending;
    const child = this.#child;
    if (!child) return;
    this.#send({ kind: "end", failed: this.#hasFailed });
    child.stdin.end();
    const timer = setTimeout(() => {
      this.#giveUp(`it did not finish within ${this.finishMs / 1000} seconds`);
      child.kill("SIGKILL");
    }, this.finishMs);
    await this.#exited;
    clearTimeout(timer);
    // A process that the client started may hold the pipes open.
    for (const stream of [child.stdin, child.stdout, child.stderr]) stream.destroy();
  }

  /** Sends the evaluation at step 0 and all of metrics.jsonl first. tracker.py leaves out what the tracker has. */
  async #open(): Promise<void> {
    const [store, folder] = [new FileStore(), this.#folder];
    const [record, lines] = await Promise.all([readRunRecord(store, folder), readMetrics(store, folder)]);
    // In a session of its own, it is spared Ctrl-C, and so reports the run's last steps.
    const child = spawn(PYTHON, ["-u", SCRIPT, this.name], { detached: true, windowsHide: true });
    this.#child = child;
    this.#exited = new Promise((done) => {
      const end = (problem?: string): void => {
        if (problem) this.#giveUp(problem);
        done();
      };
      child.on("error", ({ message }) => end(message));
      child.on("exit", (code, signal) => end(code === 0 ? "" : `it ended with ${signal ?? `exit code ${code}`}`));
    });
    child.stdin.on("error", () => {}); // Its exit is reported.
    for (const input of [child.stdout, child.stderr]) createInterface({ input }).on("line", tell);

    const config = Object.fromEntries(Object.entries(record?.config ?? {}).map(([key, value]) => [key, shown(value)]));
    this.#send({ folder, name: this.settings.runName, created: record?.created ?? null, config });
    if (record?.initial_metrics) this.#send(metricsEntry(0, record.initial_metrics));
    for (const { step, ...metrics } of lines) this.#send(metricsEntry(step, metrics));
  }

  #send(entry: object): void {
    if (!this.#hasGivenUp) this.#child?.stdin.write(`${JSON.stringify(entry)}\n`);
  }

  #giveUp(problem: string): void {
    if (!this.#hasGivenUp) tell(`Note: Reporting to ${this.name} stopped, as ${problem}. The run is not affected.`);
    this.#hasGivenUp = true;
  }
}

function entryOf(event: ReportedEvent): object | undefined {
  if (event.type === "step" || event.type === "eval" || event.type === "initial-eval")
    return metricsEntry(event.step, event.metrics);
  if (event.type === "sample")
    return { kind: "sample", step: event.step, columns: ["prompt", "text"], rows: [[event.prompt, event.text]] };
  if (event.type !== "completions") return undefined;
  const rows = event.groups.flatMap(({ prompt, completions }) =>
    completions.map(({ text, reward, advantage }) => [prompt, text, reward, advantage]),
  );
  return { kind: "completions", step: event.step, columns: ["prompt", "completion", "reward", "advantage"], rows };
}

function metricsEntry(step: number, metrics: Record<string, number>): object {
  return { kind: Object.keys(metrics)[0]?.startsWith("eval_") ? "eval" : "train", step, metrics: tagged(metrics) };
}

/** A setting as others may see it: a path without its folders, and of a URL only the origin. The rest may be secret. */
function shown(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(shown);
  if (typeof value !== "string") return value;
  if (isAbsolute(value)) return basename(value);
  return WEB_ADDRESS.test(value) && URL.canParse(value) ? new URL(value).origin : value;
}
