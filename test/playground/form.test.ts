// A stage's form against its runs and its links, without a page.

import { describe, expect, test } from "vitest";
import {
  addressOfRun,
  addressToShare,
  differences,
  experimentOf,
} from "../../playground/src/train/form/experiments.ts";
import { Form } from "../../playground/src/train/form/form.ts";
import { NO_INPUTS } from "../../playground/src/train/form/inputs.ts";
import { RUN_SCHEMA } from "../../src/runs/index.ts";

const NOBODY = { size: "nano", runs: {} };
const withFile = (text, name = "notes.txt") => ({ ...NO_INPUTS, files: [new File([text], name, { lastModified: 1 })] });

/** The run that this form would start, after 10 steps. */
function runOf(form, more = {}) {
  const options = { ...form.toOptions(), model: "runs/a/inputs/model", trainData: ["runs/a/inputs/train/notes.txt"] };
  const inputNames = { model: "first", data: "notes.txt" };
  const facts = { title: "a", weights: "runs/a/final", savedStep: 10, lora: false };
  return { ...facts, experiment: form.experiment, options, inputNames, ...more };
}

describe("a form and a run", () => {
  const form = new Form("pretrain", { data: "files", lr: "1e-3" }, NOBODY, withFile("a".repeat(400_000)));
  const run = runOf(form);
  const around = { ...NOBODY, runs: { pretrain: run } };
  const changes = (params, inputs = form.inputs) =>
    differences(new Form("pretrain", { ...form.params, ...params }, around, inputs), run.experiment);

  test("agree however a value is spelt, and differ in what would train otherwise", () => {
    expect(changes({ lr: "0.001", seed: "0", gradClip: "" })).toEqual([]);
    expect(changes({ lr: "1e-4" })).toEqual(["Learning rate"]);
    expect(changes({ model: "tiny" })).toContain("Start from");
    expect(changes({}, withFile("a".repeat(400_001)))).toEqual(["Learn from"]);
  });

  test("agree again without the file, and a lower rate then trains on the run's copy", () => {
    const reloaded = new Form("pretrain", {}, around);
    const back = reloaded.at(addressOfRun(reloaded, run.experiment));
    expect(differences(back, run.experiment)).toEqual([]);
    expect(back.sources[back.source]).toBe("notes.txt, as in a");
    const options = back.at({ ...back.params, lr: "1e-4" }).toOptions();
    expect(options).toMatchObject({ lr: 1e-4, valSplit: 0.03, trainData: run.options.trainData });
  });

  test("differ once the model that it started from has trained further", () => {
    const sft = runOf(new Form("sft", {}, around));
    const later = new Form("sft", {}, { ...NOBODY, runs: { pretrain: { ...run, savedStep: 20 }, sft } });
    expect(differences(later, sft.experiment)).toEqual(["Start from"]);
    const back = later.at(addressOfRun(later, sft.experiment));
    expect([differences(back, sft.experiment), back.toOptions().model]).toEqual([[], sft.options.model]);
  });

  test.each([
    ["dpo", { rule: "brevity" }, NO_INPUTS],
    ["dpo", {}, { ...NO_INPUTS, prompts: ["Once"] }],
    ["kto", {}, { ...NO_INPUTS, thumbs: [{ label: true }] }],
  ])("in %s, differ when the page would make other rows", (task, params, inputs) => {
    const { experiment } = new Form(task, {}, NOBODY);
    expect(differences(new Form(task, params, NOBODY, inputs), experiment)).toEqual(["Learn from"]);
  });

  test("a run's rows keep the system prompt that they inherited, but not one that the visitor has taken back", () => {
    const prompts = [{}, { systemPrompt: "Be brief." }].map((typed) => {
      const first = runOf(new Form("dpo", typed, NOBODY));
      const dpo = { ...first, options: { ...first.options, systemPrompt: "Be brief." } };
      return new Form("dpo", { data: "same" }, { ...NOBODY, runs: { dpo } }).toOptions().systemPrompt;
    });
    expect(prompts).toEqual(["Be brief.", undefined]);
  });

  test("a run of the runner is shown with its own settings", () => {
    const given = { task: "sft", model: "runs/x/m", trainData: ["runs/x/d"], epochs: 3, warmupSteps: 7, lr: 1e-5 };
    const config = RUN_SCHEMA.parse({ ...given, columns: "prompt=q,completion=a", loraR: 4, loraTargets: "a,b" });
    const experiment = experimentOf({ folder: "runs/x", config, copiedFrom: {}, annotations: {} });
    const form = new Form("sft", {}, { ...NOBODY, runs: { sft: { ...run, experiment, options: config } } });
    const back = form.at(addressOfRun(form, experiment));
    expect(RUN_SCHEMA.parse(back.toOptions())).toEqual(config);
  });
});

describe("a reward's code", () => {
  const withCode = (reward) => ({ ...NO_INPUTS, reward });
  const form = new Form("grpo", { reward: "code" }, NOBODY, withCode("first"));
  const run = runOf(form);
  const edited = new Form("grpo", form.params, { ...NOBODY, runs: { grpo: run } }, withCode("second"));

  test("is part of the experiment, and the run's own comes back after an edit", () => {
    expect(differences(edited, run.experiment)).toEqual(["Reward"]);
    expect(differences(form.at({}), run.experiment)).toEqual(["Reward"]);
    const back = edited.at(addressOfRun(edited, run.experiment));
    expect([differences(back, run.experiment), back.rewardCode]).toEqual([[], "first"]);
    expect(back.toOptions().reward).toBe("reward.mjs");
  });

  test("is neither put in a link nor taken from one", () => {
    for (const shown of [form, edited.at({ reward: "same" })]) {
      const { params, missing } = addressToShare(shown);
      expect([params.reward, missing]).toEqual(["code", ["your reward's code"]]);
      expect(JSON.stringify(params)).not.toContain("first");
    }
    const linked = form.at({ reward: "https://example.org/reward.mjs" });
    expect([linked.toOptions().reward, linked.rewardCode]).toEqual(["exact", undefined]);
    expect(linked.unused).toEqual(["reward=https://example.org/reward.mjs"]);
  });

  test("is not replaced by the visitor's where a run came without it, nor added to a run of the exact reward", () => {
    const stored = (reward, annotations) =>
      experimentOf({
        folder: "runs/x",
        config: RUN_SCHEMA.parse({ task: "grpo", reward }),
        copiedFrom: {},
        annotations,
      });
    expect(stored("exact", { experiment: run.experiment }).reward).toBeUndefined();
    const experiment = stored("length.mjs", {});
    const opened = new Form("grpo", {}, { ...NOBODY, runs: { grpo: { ...run, experiment } } }, withCode("mine"));
    expect(opened.at(addressOfRun(opened, experiment)).lack).toMatch(/^That run's reward is not here/);
  });
});

test("GRPO starts from the half-trained model, and from an SFT model goes on with that one's task", () => {
  const around = { ...NOBODY, runs: { sft: runOf(new Form("sft", {}, NOBODY), { toy: "addition" }) } };
  expect(new Form("grpo", {}, around).choices).toEqual({ stage: "grpo", from: "half-trained", data: "sorting" });
  const form = new Form("grpo", { from: "sft" }, around);
  expect([form.source, form.toOptions().maxCompletionLength]).toEqual(["addition", 16]);
});

describe("a link", () => {
  const pretrain = runOf(new Form("pretrain", {}, NOBODY), { lora: true });
  const teacher = { size: "tiny", runs: { pretrain } };

  test.each([
    ["pretrain", {}],
    ["sft", { from: "starter" }],
    ["sft", { from: "random", maxSteps: "7", valSplit: "" }],
    ["dpo", { from: "starter", rule: "brevity" }],
    ["grpo", {}],
  ])("of %s with %j gives visitors with other runs and GPUs the same run", (task, params) => {
    const form = new Form(task, params, teacher);
    const { params: link, missing } = addressToShare(form);
    expect(missing).toEqual([]);
    for (const around of [NOBODY, { size: "nano", runs: { pretrain, sft: pretrain } }]) {
      expect(new Form(task, link, around).toOptions()).toEqual({ ...form.toOptions(), seed: 0 });
    }
  });

  test("says what it cannot carry, to both sides, and takes no other model in its place", () => {
    const form = new Form("sft", { data: "files" }, teacher, withFile("a".repeat(400_000)));
    const { params, missing } = addressToShare(form);
    expect(missing).toEqual(["your Pretrain run", "your files"]);
    const student = new Form("sft", params, NOBODY);
    expect(differences(student, form.experiment)).toEqual(["Start from", "Learn from"]);
    expect(() => student.toOptions()).toThrow("There is no Pretrain run in this browser yet");
  });
});
