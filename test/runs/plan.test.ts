import { describe, expect, test } from "vitest";
import { planningDevice } from "../../src/gpu/device.ts";
import { PRESETS } from "../../src/hf/presets.ts";
import { BUILT_IN_TEXT, resolveConfig } from "../../src/runs/config/config.ts";
import { givenOptions } from "../../src/runs/config/options.ts";
import { RUN_SCHEMA } from "../../src/runs/config/schema.ts";
import { planOn } from "../../src/runs/plan.ts";
import { makeTrainer } from "../../src/runs/setup.ts";
import { openText } from "../../src/runs/text/open.ts";
import { BASE, memoryHost, SPECK } from "./fixtures.ts";

const host = await memoryHost();

describe("settings", () => {
  test("take any spelling, aliases, and numbers written as text", () => {
    const given = {
      "max-steps": "20",
      learning_rate: "1e-3",
      shuffle: "False",
      lr_scheduler_type: "constant_with_warmup",
    };
    expect(givenOptions(RUN_SCHEMA, given)).toEqual({ maxSteps: 20, lr: 1e-3, shuffle: false, schedule: "constant" });
  });

  test.each([
    [{ max_stpes: 3 }, 'Did you mean "max_steps"?'],
    [{ lr: "" }, "`lr` must be a number from 0 up"],
    [{ batchSize: 1.5 }, "`batchSize` must be a whole number above 0, not 1.5"],
    [{ learning_rate: 1 }, "`lr` is set twice"],
    [{ warmupSteps: 1, warmupRatio: 0.1 }, "not both"],
    [{ patience: 2 }, "`patience` needs `valData`"],
    [{ bestMetric: "eval_wer" }, "`bestMetric` must be one of eval_loss"],
    [{ trainData: undefined }, "nothing to train on"],
    [{ trainData: "absent.txt" }, "absent.txt: no such file"],
    [{ model: "tinny" }, "no such preset"],
    [{ seqLen: 41 }, "gives 41 tokens for training, and a row needs 42"],
  ])("refuse %j", (change, message) => expect(planOn(host, { ...BASE, ...change } as object)).rejects.toThrow(message));
});

test.each([
  [{ model_type: "mamba" }, '"mamba"'],
  [{ rope_scaling: { rope_type: "yarn" } }, '"yarn"'],
  [{ hidden_act: "relu2" }, "hidden_act"],
  [{ num_key_value_heads: 3 }, "num_key_value_heads"],
  [{ quantization_config: { bits: 4 } }, "quantization_config"],
])("a config with %j is refused by name", async (change, message) => {
  const host = await memoryHost({ "speck.json": JSON.stringify({ ...SPECK, ...change }) });
  await expect(planOn(host, BASE)).rejects.toThrow(message);
});

test("a plan counts rows and tokens, and writes nothing", async () => {
  expect(await planOn(host, { ...BASE, epochs: 2 })).toMatchObject({
    rows: 5,
    tokens: 40,
    scoredTokens: 40,
    totalSteps: 6,
  });
  expect(await host.store.list("")).toEqual(["same.txt", "speck.json", "text.txt"]);
});

test.each(Object.entries(PRESETS))("the preset %s has the size that it says", async (model, { about }) => {
  const { parameters } = await planOn(host, { ...BASE, model });
  expect(`${(parameters / 1e6).toFixed(parameters < 1e6 ? 1 : 0)}M`).toBe(about);
});

test.each([
  [8, 128],
  [1, 1024],
])("the reference model at %i x %i needs at most 200 dispatches and 80 MB", async (batchSize, seqLen) => {
  const options = { model: "tiny", trainData: [BUILT_IN_TEXT], batchSize, seqLen };
  const { parameters, gpuBytes } = await planOn(host, options);
  const trainer = makeTrainer(await openText(host, resolveConfig(options)), planningDevice());
  expect(parameters).toBe(885_888);
  expect(gpuBytes).toBeLessThan(80e6);
  expect(trainer.programs().flatMap(({ plan }) => plan.dispatches).length).toBeLessThanOrEqual(200);
  expect((await planOn(host, { ...options, gradCheckpoint: true })).gpuBytes).toBeLessThan(0.7 * gpuBytes);
});

test("each epoch has every row once, in an order that depends only on the seed and the step's size", async () => {
  const epochs = async (change: object) => {
    const job = await openText(host, resolveConfig(givenOptions(RUN_SCHEMA, { ...BASE, ...change })));
    const steps = await Promise.all([0, 1, 2, 3, 4, 5].map((done) => job.loader.read(done)));
    return [steps.slice(0, 3), steps.slice(3)].map((epoch) =>
      epoch
        .flat()
        .flatMap(({ rows }) => rows)
        .map(String),
    );
  };
  const [first, second] = await epochs({});
  expect(new Set(first).size).toBe(5);
  expect(second).not.toEqual(first);
  expect(second.toSorted()).toEqual(first.toSorted());
  expect(await epochs({ batchSize: 1, gradAccum: 2 })).toEqual([first, second]);
  expect(await epochs({ seed: 1 })).not.toEqual([first, second]);
});
