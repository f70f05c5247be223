// What the tests on the models of tiny_models.py share.

import { join } from "node:path";
import { afterAll, expect } from "vitest";
import { FileStore } from "../../server-runner/host/file-store.ts";
import type { TrainOptions } from "../../src/runs/config/config.ts";
import { exportOn } from "../../src/runs/export.ts";
import { decoderIn, logitsOf } from "../models/logits.ts";
import { largestGap, runOn, sharedDevice } from "../runs/fixtures.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import type { Ask } from "./oracle.ts";

export const host = { store: new FileStore(), openDevice: sharedDevice };

/** Longer than a window, a tile of attention and a chunk of prompt. The pad id, 0, is among them. */
export const IDS = Array.from({ length: 45 }, (_, i) => 1 + ((i * i * 7) % 300)).with(5, 0);

export interface ModelOptions {
  /** The config is in the spelling of transformers 4. */
  old?: boolean;
  dtype?: "float32" | "float16" | "bfloat16";
  /** The largest file, such as "20KB". */
  shard?: string;
  /** False leaves the tokenizer without a chat template. */
  template?: boolean;
  /** Keys of config.json. */
  changes?: object;
}

export function newPath(): string {
  return join(temporaryFolder(), "made");
}

export async function tinyModel(ask: Ask, family: string, options: ModelOptions = {}): Promise<string> {
  const folder = newPath();
  await ask("write_model", folder, family, options);
  return folder;
}

export async function ourLogits(model: string, adapter?: string): Promise<ArrayLike<number>> {
  return logitsOf(await decoderIn(host.store, model, adapter), IDS);
}

export const MESSAGES = [
  { role: "system", content: "Be brief." },
  { role: "user", content: "Ce e ăla?" },
  { role: "assistant", content: "un câine" },
];

export async function tuned(model: string, options: TrainOptions): Promise<string> {
  const trainData = [{ messages: MESSAGES }];
  const settings = { task: "sft", batchSize: 1, maxSteps: 2, lr: 2e-2, tune: "off" } as const;
  return (await runOn(host, { ...settings, model, trainData, out: newPath(), ...options })).end.model as string;
}

/** The adapter changes the logits, and does so alike in PEFT, here, and once merged. */
export async function expectSameChange(ask: Ask, model: string, adapter: string): Promise<void> {
  const theirs = await ask<number[]>("adapted_logits", model, adapter, IDS);
  expect(largestGap(theirs, await ask("logits", model, IDS))).toBeGreaterThan(0.05);
  expectClose("adapted logits", await ourLogits(model, adapter), theirs);
  const merged = await exportOn(host, { model, adapter, out: newPath() });
  expectClose("merged logits", await ask("logits", merged, IDS), theirs);
}

const gaps: Record<string, number> = {};
afterAll(() => console.log("The largest gaps:", gaps));

/** The largest gap of each `kind` is printed at the end of the file. */
export function expectClose(kind: string, ours: ArrayLike<number>, theirs: ArrayLike<number>, what = kind): void {
  const gap = largestGap(ours, theirs);
  gaps[kind] = Math.max(gaps[kind] ?? 0, gap);
  expect.soft(gap, what).toBeLessThan(1e-4);
}
