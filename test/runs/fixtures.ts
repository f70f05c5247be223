// Runs in memory, on a model so small that a step costs little. All runs of a test file share one device, so that
// its shaders are compiled once.

import { afterAll } from "vitest";
import { openDevice } from "../../server-runner/library.ts";
import type { Device } from "../../src/gpu/device.ts";
import type { Host } from "../../src/host.ts";
import { MemoryStore } from "../../src/io/memory-store.ts";
import type { Store } from "../../src/io/store.ts";
import { readText } from "../../src/io/text.ts";
import type { RunOptions } from "../../src/runs/built-in.ts";
import type { TrainOptions } from "../../src/runs/config/config.ts";
import type { TrainEvent } from "../../src/runs/events.ts";
import type { RunInputs } from "../../src/runs/setup.ts";
import { trainOn } from "../../src/runs/train.ts";

export const SPECK = {
  model_type: "llama",
  hidden_size: 16,
  intermediate_size: 24,
  num_hidden_layers: 2,
  num_attention_heads: 2,
  num_key_value_heads: 1,
  tie_word_embeddings: true,
};

/** One layer of Gated DeltaNet, and one of attention. */
export const DELTA_SPECK = {
  ...SPECK,
  model_type: "qwen3_5_text",
  head_dim: 8,
  full_attention_interval: 2,
  linear_num_key_heads: 1,
  linear_num_value_heads: 2,
  linear_key_head_dim: 32,
  linear_value_head_dim: 16,
};

/** Five rows of eight tokens. */
export const TEXT = "The quick brown fox jumps over a lazy dog";

export const BASE: TrainOptions = {
  task: "pretrain",
  model: "speck.json",
  trainData: "text.txt",
  out: "run",
  seqLen: 8,
  batchSize: 2,
  lr: 1e-2,
  logEvery: 1,
  tune: "off",
};

let shared: Device | undefined;
let destroy = () => {};
afterAll(() => destroy());

export async function sharedDevice(): Promise<Device> {
  if (shared) return shared;
  shared = await openDevice();
  destroy = shared.destroy.bind(shared);
  shared.destroy = () => {};
  return shared;
}

export async function memoryHost(files: Record<string, string | Uint8Array> = {}): Promise<Host> {
  const store = new MemoryStore();
  const all = { "speck.json": JSON.stringify(SPECK), "text.txt": TEXT, "same.txt": TEXT, ...files };
  for (const [name, content] of Object.entries(all)) await store.write(name, content);
  return { store, openDevice: sharedDevice, spareMemory: () => 2 ** 30 };
}

/** `stopAt` aborts the run when that step's event arrives. */
export async function runOn(host: Host, options: RunOptions, stopAt?: number) {
  const stop = new AbortController();
  const events: TrainEvent[] = [];
  for await (const event of trainOn(host, { ...options, signal: stop.signal })) {
    events.push(event);
    if (event.type === "step" && event.step === stopAt) stop.abort();
  }
  const all = <T extends TrainEvent["type"]>(type: T) =>
    events.filter((event): event is Extract<TrainEvent, { type: T }> => event.type === type);
  return { all, end: all("end")[0], column: (name: string) => all("step").map(({ metrics }) => metrics[name]) };
}

/** The text of each row of a split. */
export async function textsOf(inputs: RunInputs, split: "train" | "validation"): Promise<string[]> {
  const data = inputs[split];
  const rows = await Promise.all(Array.from({ length: data?.length ?? 0 }, (_, index) => data?.read(index)));
  return rows.map((row) =>
    inputs
      .markRow(row)[0]
      .stretches.map(({ text }) => text)
      .join(""),
  );
}

export async function bytesOf(store: Store, path: string): Promise<Buffer> {
  const file = await store.open(path);
  return Buffer.from(await file.read(0, file.size));
}

/** The lines of metrics.jsonl, without the one value that is a timing. */
export async function metricsOf(store: Store, run = "run") {
  const lines = (await readText(await store.open(`${run}/metrics.jsonl`))).trim().split("\n");
  return lines.map((line) => ({ ...JSON.parse(line), tokens_per_second: undefined }));
}

export function largestGap(a: ArrayLike<number>, b: ArrayLike<number>): number {
  if (a.length !== b.length || a.length === 0) return Number.POSITIVE_INFINITY;
  return Array.from(a).reduce((gap, value, index) => Math.max(gap, Math.abs(value - b[index])), 0);
}
