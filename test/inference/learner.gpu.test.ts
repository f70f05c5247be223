// A loaded model that trains between its answers.

import { beforeAll, expect, test } from "vitest";
import type { Host } from "../../src/host.ts";
import { type LanguageModel, type LearnOptions, type LoadOptions, loadModelOn } from "../../src/inference/index.ts";
import { BASE, bytesOf, memoryHost, runOn, sharedDevice } from "../runs/fixtures.ts";

const PAIR = { task: "dpo", trainData: [{ prompt: "Hi", chosen: "Yo", rejected: "No" }], lr: 0.02 } as const;
const THUMB = { task: "kto", trainData: [{ prompt: "Hi", completion: "No", label: false }], lr: 0.02 } as const;
const ECHO = { task: "sft", trainData: [{ prompt: "Hi", completion: "Yo" }], lr: 0.02 } as const;
const REWARDED = { task: "grpo", trainData: [{ prompt: "Hi" }], numGenerations: 2, maxCompletionLength: 2 } as const;

let host: Host;
beforeAll(async () => {
  host = await memoryHost();
  await runOn(host, { ...BASE, maxSteps: 1 });
});

const load = (options?: Partial<LoadOptions>) => loadModelOn(host, { model: "run", loraR: 2, ...options });

async function learn(model: LanguageModel, options: LearnOptions) {
  const steps = [];
  for await (const event of model.train(options)) if (event.type === "step") steps.push(event);
  return steps;
}

async function textOf(pieces: AsyncIterable<string>) {
  let text = "";
  for await (const piece of pieces) text += piece;
  return text;
}

const answer = (model: LanguageModel, withoutAdapter = false) =>
  model.generate("Hi", { seed: 1, maxNewTokens: 12, temperature: 0.2, withoutAdapter });

async function adapterOf(model: LanguageModel, folder = "scratch") {
  await host.store.remove(folder);
  await model.save(folder);
  return bytesOf(host.store, `${folder}/adapter_model.safetensors`);
}

test("calls continue the adapter and AdamW against one reference, also after a reload, as one run does", async () => {
  const settings = { model: "run", loraR: 2, schedule: "constant", tune: "off", logEvery: 1 } as const;
  const run = await runOn(host, { ...PAIR, ...settings, maxSteps: 5, out: "whole" });
  const model = await load();
  const base = await textOf(answer(model));
  const steps = [...(await learn(model, { ...PAIR, maxSteps: 2 })), ...(await learn(model, PAIR))];
  await model.save("saved");
  const again = await load({ adapter: "saved" });
  expect(await textOf(answer(again))).toBe(await textOf(answer(model)));
  steps.push(...(await learn(again, PAIR)));
  await again.save("saved");
  steps.push(...(await learn(await loadModelOn(host, { model: "saved" }), PAIR)));

  expect(steps.map(({ step }) => step)).toEqual([1, 2, 3, 4, 5]);
  expect(steps.map(({ metrics }) => metrics.loss)).toEqual(run.column("loss").map((loss) => expect.closeTo(loss, 6)));
  expect(steps[4].metrics.loss).toBeLessThan(0.69);
  expect(await textOf(answer(again))).not.toBe(base);
  expect(await textOf(answer(again, true))).toBe(base);
});

test("tasks take turns on one adapter, store nothing, and leave nothing on the GPU", async () => {
  const [model, device] = [await load(), await sharedDevice()];
  const before = await host.store.list("");
  const round = async () => [(await learn(model, THUMB))[0], (await learn(model, ECHO))[0]];
  const [thumb, echo] = await round();
  const { live } = device.memory;
  const [laterThumb, laterEcho] = await round();
  expect(device.memory.live).toBe(live);
  expect(thumb.metrics.loss).toBeCloseTo(0.5, 6);
  expect(laterThumb.metrics.loss).toBeLessThan(0.5);
  expect(laterEcho.metrics.loss).toBeLessThan(echo.metrics.loss);
  expect(await host.store.list("")).toEqual(before);
});

test("an answer that is under way keeps its weights, and a save in the loop has its step's state", async () => {
  const model = await load();
  await learn(model, ECHO);
  const whole = await textOf(answer(model));
  const begun = answer(model);
  const { value: first } = await begun.next();
  for await (const event of model.train({ ...ECHO, maxSteps: 3 })) {
    if (event.type !== "step") continue;
    await expect(learn(model, ECHO)).rejects.toThrow("training already");
    if (event.step === 2) await model.save("midway");
    if (event.step === 3) break;
  }
  expect(first + (await textOf(begun))).toBe(whole);
  expect(await textOf(answer(model))).not.toBe(whole);

  const again = await load({ adapter: "midway" });
  await learn(again, { ...ECHO, maxSteps: 2 });
  await learn(model, ECHO);
  expect(await adapterOf(model)).toEqual(await adapterOf(again));
});

test("a reward may ask the model, calls draw new samples, and a failed reward keeps the steps before it", async () => {
  const model = await load();
  const seen: string[] = [];
  const reward: LearnOptions["reward"] = async ({ completionIds }) => {
    if (seen.push(`${completionIds}`) > 4) throw new Error("my reason");
    return (await textOf(answer(model))).length + completionIds[0];
  };
  await learn(model, { ...REWARDED, reward, lr: 0 });
  await expect(learn(model, { ...REWARDED, reward, maxSteps: 2 })).rejects.toThrow("the reward failed: my reason");
  expect(seen.slice(2, 4)).not.toEqual(seen.slice(0, 2));
  expect(await learn(model, ECHO)).toMatchObject([{ step: 3 }]);
});

test("a signal keeps the steps so far, and a call that diverges is undone", async () => {
  const [model, stop] = [await load(), new AbortController()];
  const events = [];
  for await (const event of model.train({ ...ECHO, maxSteps: 5, signal: stop.signal })) {
    if (events.push(event) && event.type === "step") stop.abort();
  }
  expect(events.at(-1)).toEqual({ type: "end", status: "cancelled", step: 1 });
  const saved = async () => [await adapterOf(model), await bytesOf(host.store, "scratch/adamw_state.safetensors")];
  const before = await saved();
  await expect(learn(model, { ...ECHO, lr: 1e30, maxSteps: 4 })).rejects.toThrow(/diverged.*as it was/s);
  expect(await saved()).toEqual(before);
});

test("bad settings are refused by name", async () => {
  await expect(learn(await load({ loraR: undefined }), PAIR)).rejects.toThrow("Give `loraR`");
  await expect(load({ loraR: undefined, loraAlpha: 4 })).rejects.toThrow("`loraAlpha` needs `loraR`");
  const model = await load();
  for (const [wrong, message] of [
    [{ loraR: 4 }, "`loraR` is a setting of loadModel"],
    [{ out: "x" }, "`out` is a setting of a run"],
    [{ task: undefined }, "needs `task`"],
    [{ trainData: undefined }, "nothing to train on"],
  ] as const)
    await expect(learn(model, { ...PAIR, ...wrong } as LearnOptions)).rejects.toThrow(message);
  await expect(model.save("run")).rejects.toThrow("Save to another folder");
});
