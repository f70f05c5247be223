import { appendFileSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { nodeHost } from "../../server-runner/host/host.ts";
import { eventRecord } from "../../server-runner/reporters/event-file.ts";
import { readMetrics, readRunRecord } from "../../src/runs/folder/run-folder.ts";
import { BASE, runOn, SPECK, sharedDevice, TEXT } from "../runs/fixtures.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { oracle } from "./oracle.ts";

type Board = Record<string, [step: number, value: number | string][]>;

const ask = oracle("tensorboard_oracle.py");
const host = { ...nodeHost(), openDevice: sharedDevice };
const PROMPT = "<b>a</b>\n```\n# é *b* ![](x)";

function job() {
  const folder = temporaryFolder();
  const [model, trainData, out] = ["speck.json", "text.txt", "run"].map((name) => join(folder, name));
  writeFileSync(model, JSON.stringify(SPECK));
  writeFileSync(trainData, TEXT.repeat(2));
  const reports = { evalEvery: 2, saveEvery: 2, keepLast: 9, sampleEvery: 2, samplePrompt: PROMPT, sampleTokens: 2 };
  return { ...BASE, ...reports, model, trainData, out, valSplit: 0.3, maxSteps: 6 };
}

/** Both a new TensorBoard and one that has stayed open show step 0 and metrics.jsonl. Gives the samples. */
async function expectSameAsMetrics(out: string, lastStep: number): Promise<Board[string]> {
  const lines = await readMetrics(host.store, out);
  const curve = (name: string) => lines.flatMap((line) => (name in line ? [[line.step, Math.fround(line[name])]] : []));
  const before = Number((await readRunRecord(host.store, out))?.initial_metrics?.eval_loss);
  const { fresh, staying } = await ask<Record<string, Board>>("read", join(out, "tensorboard"));
  const { sample, ...scalars } = fresh;
  expect(scalars).toEqual({
    "train/loss": curve("loss"),
    "train/grad_norm": curve("grad_norm"),
    "train/learning_rate": curve("learning_rate"),
    "train/tokens_per_second": curve("tokens_per_second"),
    "eval/loss": [[0, Math.fround(before)], ...curve("eval_loss")],
  });
  expect(scalars["train/loss"].map(([step]) => step)).toEqual(Array.from({ length: lastStep }, (_, i) => i + 1));
  expect(staying).toEqual(fresh);
  return sample;
}

test("TensorBoard shows each step once after a kill, and samples as text", async () => {
  const options = job();
  const { out } = options;
  await runOn(host, options, 5);
  // A kill in the middle of a record, with the newest checkpoint at step 2.
  const [name] = readdirSync(join(out, "tensorboard"));
  const torn = eventRecord({ time: 1, step: 6, values: { "train/loss": 1 } }).subarray(0, 20);
  appendFileSync(join(out, "tensorboard", name), torn);
  for (const step of [4, 5]) rmSync(join(out, `checkpoint-000000${step}`), { recursive: true });
  await expectSameAsMetrics(out, 5);

  await runOn(host, options);
  const samples = await expectSameAsMetrics(out, 6);
  expect(samples.map(([step]) => step)).toEqual([2, 4, 6]);
  for (const [, html] of samples)
    expect(html).toMatch(/^<pre><code>&lt;b&gt;a&lt;\/b&gt;\n```\n# é \*b\* !\[\]\(x\)[^<]*<\/code><\/pre>$/);
});

test.each([
  ["goes on", 3],
  ["has finished", undefined],
])("a run from a browser that %s gets its earlier steps", async (_, stopAt) => {
  const options = job();
  await runOn({ ...host, reporters: [] }, options, stopAt);
  expect(readdirSync(options.out)).not.toContain("tensorboard");
  await runOn(host, options);
  await expectSameAsMetrics(options.out, 6);
});
