// What would lock users out of their runs, and what keeps this release out of a later one's.

import "fake-indexeddb/auto";
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { zipSync } from "fflate";
import { describe, expect, test } from "vitest";
import { describeRun } from "../../playground/src/runs/summary.ts";
import { exportCommand } from "../../server-runner/cli/model-commands.ts";
import { statusCommand, stopCommand } from "../../server-runner/cli/status-commands.ts";
import { nodeHost } from "../../server-runner/host/host.ts";
import { loadModel, loadWeights, train } from "../../server-runner/index.ts";
import { packCommand, prepareResume } from "../../server-runner/launch/run-zip.ts";
import { BrowserHost } from "../../src/browser/host.ts";
import { fingerprintOf } from "../../src/hf/fingerprint.ts";
import { openModelSource } from "../../src/hf/model-source.ts";
import { PRESETS } from "../../src/hf/presets.ts";
import { nn } from "../../src/index.ts";
import { AS_IN_RELEASE_1 } from "../../src/io/encodings.ts";
import { MemoryStore } from "../../src/io/memory-store.ts";
import { BUILT_IN } from "../../src/runs/built-in.ts";
import { resolveConfig } from "../../src/runs/config/config.ts";
import { recordOf } from "../../src/runs/record.ts";
import { resolveRun } from "../../src/runs/resolve.ts";
import { checkSameRun } from "../../src/runs/resume/same-run.ts";
import { openText } from "../../src/runs/text/open.ts";
import { memoryHost, SPECK, textsOf } from "../runs/fixtures.ts";
import { spokenFiles } from "../support/audio.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { amended, FROZEN, filesOf, restoreBrowserStore } from "./frozen.ts";

const NEWER = "has format 2, and this shadergrad reads up to 1. Upgrade it.";

/** A copy of the frozen run as run/ and run.zip, with `change` over these files. */
function laterRun(change: object, ...names: string[]) {
  const folder = temporaryFolder();
  const run = join(folder, "run");
  cpSync(join(FROZEN, "pretrain"), run, { recursive: true });
  for (const name of names) writeFileSync(join(run, name), amended(readFileSync(join(run, name)), change));
  writeFileSync(`${run}.zip`, zipSync(filesOf(run)));
  return { folder, run };
}

describe("a newer format is refused, and left as it is", () => {
  const STATE = "checkpoint-0000003/state.json";
  const uses: [string, (run: string) => Promise<unknown>][] = [
    ["--resume", (run) => train({ resume: run }).next()],
    ["--resume of a checkpoint", (run) => train({ resume: join(run, "checkpoint-0000003"), out: `${run}-2` }).next()],
    ["--resume of a zip", (run) => prepareResume({ resume: `${run}.zip`, out: `${run}-2` }, false)],
    ["--out", (run) => train({ out: run }).next()],
    ["--model", (run) => loadModel({ model: run })],
    ["--model of a checkpoint", (run) => loadModel({ model: join(run, "checkpoint-0000003") })],
    ["--tokenizer", (run) => loadModel({ model: "nano", tokenizer: run })],
    ["loadWeights", (run) => loadWeights(new nn.Module(), run)],
    ["export", (run) => exportCommand({ model: run, out: `${run}-2` })],
    ["pack", (run) => packCommand({ run: [run], out: `${run}-2.zip` })],
    ["status", (run) => statusCommand([run])],
    ["stop", (run) => stopCommand([run])],
  ];
  test.each(uses)("by %s", async (_, use) => {
    const { folder, run } = laterRun({ format_version: 2 }, "run.json", STATE);
    const content = () => Object.entries(filesOf(folder)).map(([name, bytes]) => [name, bytes.toString("base64")]);
    const before = content();
    await expect(use(run)).rejects.toThrow(NEWER);
    expect(content()).toEqual(before);
  });

  test("in a checkpoint alone, which is not skipped as damaged", async () => {
    const { run } = laterRun({ format_version: 2 }, STATE);
    await expect(packCommand({ run: [run], out: `${run}-2.zip` })).rejects.toThrow(/^\S.*state\.json has format 2/);
  });

  test("by the playground's list, which still shows a run of format 1", async () => {
    await restoreBrowserStore();
    const host = new BrowserHost();
    expect(await describeRun(host, "runs/dpo")).toMatchObject({ step: 3, totalSteps: 7, lora: true, finished: false });
    await host.store.write("runs/later/run.json", '{ "format_version": 2 }');
    expect((await describeRun(host, "runs/later")).problem).toContain(NEWER);
  });
});

test("a setting from a later release is refused with that release's name", async () => {
  const { run } = laterRun({ release: "9.0.0", config: { novelty: 1 } }, "run.json");
  await expect(train({ resume: run }).next()).rejects.toThrow(/no setting "novelty".*\n.*shadergrad 9\.0\.0/);
});

test("a run that is older than a setting takes its default", async () => {
  const { config } = JSON.parse(readFileSync(join(FROZEN, "pretrain/run.json"), "utf8"));
  const { run } = laterRun({ config: { ...config, optimizer: undefined, document_mask: undefined } }, "run.json");
  const host = nodeHost();
  const start = await resolveRun(host, { resume: run });
  const job = await openText(host, start.config);
  const record = await recordOf(host, start, job);
  await expect(checkSameRun(host, start, job, record)).resolves.toBeUndefined();
  expect(record.config).toEqual({
    ...config,
    encoding: AS_IN_RELEASE_1,
    chat: false,
    min_duration: 0.1,
    max_duration: 20,
    spec_augment: true,
    ...{ simpo_gamma: 0.5, desirable_weight: 1, undesirable_weight: 1, num_generations: 8, num_iterations: 1 },
    ...{ max_completion_length: 512, temperature: 1, epsilon: 0.2, scale_rewards: "group" },
  });
});

// A run resumes only if these come out as they did. Another byte in the built-in text or tokenizer changes them.
test("the fingerprints of each preset, each family and the built-in text stay as they are", async () => {
  const host = { ...nodeHost(), store: new MemoryStore() };
  const sizes = {
    vocab_size: 300,
    hidden_size: 16,
    intermediate_size: 24,
    num_hidden_layers: 2,
    num_attention_heads: 2,
  };
  const families = {
    "gpt2.json": { model_type: "gpt2", vocab_size: 300, n_embd: 16, n_layer: 2, n_head: 2 },
    ...Object.fromEntries(
      ["llama", "qwen2", "qwen3", "gemma3_text"].map((type) => [
        `${type}.json`,
        { model_type: type, ...sizes, num_key_value_heads: 1 },
      ]),
    ),
  };
  const lines: string[] = [];
  for (const [model, json] of Object.entries(families)) {
    await host.store.write(model, JSON.stringify(json));
    lines.push(`${model} ${await fingerprintOf(await openModelSource(host, { model }))}`);
  }
  await host.store.write("text.txt", "A checkpoint is whole. ".repeat(20));
  for (const model of Object.keys(PRESETS))
    lines.push(
      `${model} ${await (await openText(host, resolveConfig({ model, seqLen: 128, trainData: ["text.txt"] }))).fingerprint()}`,
    );
  const demo = await openText(host, resolveConfig({}));
  lines.push(`built-in text ${demo.train.fingerprint} ${demo.validation?.fingerprint}`);
  await expect(`${lines.join("\n")}\n`).toMatchFileSnapshot("format-1/fingerprints.txt");
});

test.for([
  [
    { task: "asr", model: "conformer-tiny", trainData: ["manifest.jsonl"] },
    "feca75580a1411cb928cf4fc8642e069891c04168287d8d483919762cec50273",
  ],
  [
    { model: "llama3.json", trainData: ["text.txt"], seqLen: 8 },
    "941792c64056f0935ebdc94fc46a227437a7e7d55c404b390054267d3ddabedf",
  ],
  [
    { model: "linear.json", trainData: ["text.txt"], seqLen: 8 },
    "2bdfc3cb4aa2d7eac04a6326cf067f2f94196bbe22111ba638bf17a3d14e9773",
  ],
])("and so does that of %j", async ([given, fingerprint]) => {
  const host = await memoryHost({
    ...Object.fromEntries(spokenFiles(["da", "nu", "două", "șase"])),
    "llama3.json": JSON.stringify({ ...SPECK, rope_scaling: { rope_type: "llama3", factor: 8 }, pad_token_id: 0 }),
    "linear.json": JSON.stringify({
      ...SPECK,
      model_type: "gemma3_text",
      rope_scaling: { rope_type: "linear", factor: 8 },
    }),
  });
  const job = await BUILT_IN.open(host, BUILT_IN.resolve(given), {});
  expect(await job.fingerprint()).toBe(fingerprint);
});

test("a pretraining run keeps its held-out end, even where that lies in a file that is left out today", async () => {
  const host = await memoryHost({ "data/a.txt": `${"a".repeat(80)}${"b".repeat(9)}`, "data/test.txt": "t".repeat(10) });
  const earlier = JSON.parse(readFileSync(join(FROZEN, "pretrain/run.json"), "utf8"));
  const config = resolveConfig({ model: "speck.json", trainData: ["data"], seqLen: 20, valSplit: 0.2 });
  const inputs = await openText(host, config, { earlier });
  expect(await textsOf(inputs, "validation")).toEqual([`${"b".repeat(9)}<|endoftext|>${"t".repeat(10)}`]);
  expect((await textsOf(inputs, "train")).join("")).toMatch(/^a+$/);
});
