// What `--serve` sends to its pages, as server-sent events: all that has happened so far, and then each event as it comes.

import type { ServerResponse } from "node:http";
import { finished } from "node:stream/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { type MonitorEvent, readMetrics, readRunRecord } from "../../src/runs/index.ts";
import { FileStore } from "../host/file-store.ts";
import { readSamples } from "./tensorboard.ts";

/** How long a page gets to take the last events. One that has stopped reading must not hold up the exit. */
const FLUSH_MS = 1000;

export class RunFeed {
  readonly #pages = new Set<ServerResponse>();
  /** Since the latest start. */
  #past: string[] = [];
  /** The latest event, if it only said how far the run is. */
  #progress = "";
  /** GRPO's latest completions. A page shows no earlier ones. */
  #completions = "";
  /** Set until the steps from before a resume have been found. */
  #resumed: { out: string; step: number } | undefined;

  add(page: ServerResponse): void {
    this.#pages.add(page.on("close", () => this.#pages.delete(page)));
    page.write(`retry: 2000\n\n${this.#past.join("")}${this.#completions}${this.#progress}`);
  }

  async report(event: MonitorEvent): Promise<void> {
    if (event.type === "start") [this.#past, this.#completions, this.#resumed] = [[], "", undefined];
    await this.#sendHistory();
    this.#send(event);
    if (event.type !== "start" || event.step === 0) return;
    this.#resumed = event;
    await this.#sendHistory();
  }

  async close(): Promise<void> {
    const sent = Promise.allSettled([...this.#pages].map((page) => finished(page.end())));
    const waiting = new AbortController();
    await Promise.race([sent, sleep(FLUSH_MS, undefined, waiting)]);
    waiting.abort();
  }

  #send(event: MonitorEvent): void {
    const message = `data: ${JSON.stringify(event)}\n\n`;
    const isProgress = event.type === "progress" || event.type === "preparing";
    this.#progress = isProgress ? message : "";
    if (event.type === "completions") this.#completions = message;
    else if (!isProgress) this.#past.push(message);
    for (const page of this.#pages) if (!(isProgress && page.writableNeedDrain)) page.write(message);
  }

  /** At its start a run may still be copying or rewriting its files. The next event then tries again. */
  async #sendHistory(): Promise<void> {
    const history = this.#resumed && (await readHistory(this.#resumed).catch(() => undefined));
    if (!history?.lines.length) return;
    this.#resumed = undefined;
    this.#send(history);
  }
}

async function readHistory({ out, step }: { out: string; step: number }): Promise<MonitorEvent & { type: "history" }> {
  const store = new FileStore();
  const lines = (await readMetrics(store, out)).filter((line) => line.step <= step);
  const asked = String((await readRunRecord(store, out))?.config.sample_prompt ?? "");
  const samples = (await readSamples(out))
    .filter((sample) => sample.step <= step)
    .map(({ step, text }) => {
      const prompt = text.startsWith(asked) ? asked : "";
      return { type: "sample" as const, step, prompt, text: text.slice(prompt.length) };
    });
  return { type: "history", step, lines, samples };
}
