// What is known of a user's own task before there is a GPU: its plan, and its mistakes.

import { expect, test } from "vitest";
import { type Device, InputError, nn, parameter, type Tensor, tensor } from "../../src/index.ts";
import { MemoryStore } from "../../src/io/memory-store.ts";
import type { RunOptions } from "../../src/runs/built-in.ts";
import { planOn } from "../../src/runs/plan.ts";
import { jobOf, Net, rowsOf, TASK } from "./custom-fixture.ts";

const host = { store: new MemoryStore(), openDevice: () => Promise.reject(new Error("A plan needs no GPU.")) };
const plan = async (...job: Parameters<typeof jobOf>) => planOn(host, jobOf(...job));

test("the plan counts tied weights once and frozen ones apart, and flags win over the task's settings", async () => {
  const trained = 7 * 8 + (8 * 8 + 8) + (8 + 1) + 8;
  const counts = { rows: 13, parameters: trained + 64 + 8, trainableParameters: trained, totalSteps: 4, notes: [] };
  expect(await plan()).toMatchObject(counts);
  expect(await plan({}, { epochs: 2, valSplit: 0.2 })).toMatchObject({ rows: 10, totalSteps: 4 });
  expect(await plan({}, { epochs: 3 })).toMatchObject({ totalSteps: 9 });
});

test("parameters() decides what is trained", async () => {
  const model = (device: Device) => {
    const net = new Net(device);
    return Object.assign(net, { parameters: () => net.layers[1].parameters() });
  };
  expect(await plan({ model })).toMatchObject({ trainableParameters: 9 });
});

test("memory is planned for the largest rows, and large data is only sampled", async () => {
  const { gpuBytes } = await plan();
  const long = await plan({ data: () => ({ train: [...rowsOf(500), Array(10_000).fill(1), ...rowsOf(500)] }) });
  expect(long.gpuBytes).toBeGreaterThan(gpuBytes + 10_000 * 8 * 4);
  let reads = 0;
  const data = () => ({ train: { length: 1e10, read: () => [reads++ * 0] } });
  expect(await plan({ data })).toMatchObject({ rows: 1e10 });
  expect(reads).toBeLessThan(200);
});

test("data() gets the paths and the seed, and a random batch() gets a note", async () => {
  const given: unknown[] = [];
  const data = (context: unknown) => given.push(context) && { train: rowsOf(3), validation: rowsOf(1) };
  const batch: typeof TASK.batch = (device, rows, keys) => ({
    ...TASK.batch(device, rows, keys),
    wanted: tensor(device, [Math.random()]),
  });
  const { notes } = await plan({ data, batch }, { trainData: ["a", "b"], valData: "c", seed: 3 });
  expect(given).toEqual([{ trainData: ["a", "b"], valData: ["c"], seed: 3 }]);
  expect(notes).toEqual([expect.stringContaining("batch() is random")]);
});

const scored = (of: (y: Tensor) => unknown) => ({ loss: (net: Net, { ids }: { ids: Tensor }) => of(net.forward(ids)) });
const withProperty = (make: (device: Device) => Tensor) => ({
  model: (device: Device) => Object.assign(new Net(device), { noise: make(device) }),
});

test.each<[string, Record<string, unknown>, RunOptions?]>([
  ["task.mjs: loss must be a function, not undefined", { loss: undefined }],
  ['task.mjs: a task has no use for "weights"', { weights: () => 1 }],
  ["task.mjs: model() must give an nn.Module, not { w }", { model: () => ({ w: 1 }) }],
  ["task.mjs: model() cannot be async", { model: async (device: Device) => new Net(device) }],
  ["task.mjs: the model has no parameters", { model: () => new nn.Module() }],
  ['task.mjs: model() gives another "noise" each time', withProperty((device) => tensor(device, [Math.random()]))],
  ["task.mjs: data() must give { train } or { train, validation }, not an array", { data: () => rowsOf(3) }],
  ["not { train, val }", { data: () => ({ train: rowsOf(3), val: rowsOf(3) }) }],
  ["must give train as an array or as { length, read }", { data: () => ({ train: "rows.csv" }) }],
  ["task.mjs: data() gave no train rows", { data: () => ({ train: [] }) }],
  ["task.mjs: data() failed: No disk", { data: () => Promise.reject(new Error("No disk")) }],
  ["task.mjs: the row at index 1 is undefined", { data: () => ({ train: [[1], undefined] }) }],
  ["gave no validation rows for `valData`", { data: () => ({ train: rowsOf(3) }) }, { valData: "more.csv" }],
  ["can only be paths", {}, { trainData: [{ text: "a row" }] }],
  ["task.mjs: weight() must give a number above 0, not 0", { weight: () => 0 }],
  ["task.mjs: batch() must give only tensors", { batch: (_: Device, rows: unknown) => ({ rows }) }],
  ["task.mjs: batch() failed: The shape [3] holds 3", { batch: (device: Device) => tensor(device, [1], [3]) }],
  ["task.mjs: loss() must give a tensor or { loss }, not 1", scored(() => 1)],
  ["where one number is needed. Take its sum()", scored((y) => y)],
  ["task.mjs: loss() does not depend on any parameter", scored((y) => y.sum().detach())],
  ['cannot call a metric "step"', scored((y) => ({ loss: y.sum(), step: y.sum() }))],
  ["must always give the same names", scored((y) => ({ loss: y.sum(), [`of${y.size}`]: y.sum() }))],
  ["in none of the model's properties", scored((y) => y.mul(parameter(y.device, [1])).sum())],
  ['task.mjs, settings: There is no setting "max_step". Did you mean', { settings: { max_step: 1 } }],
  ["task.mjs: `gpus` cannot be one of a task's settings", { settings: { gpus: 2 } }],
  ["`loraR` is for the built-in tasks", {}, { loraR: 4 }],
  ["`schedule: noam` needs a model's width", {}, { schedule: "noam" }],
  ["`bestMetric` must be one of eval_loss, eval_distance", {}, { bestMetric: "eval_wer" }],
])("refuses: %s", async (message, change, options) => {
  const error = await plan(change, options).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(InputError);
  expect(error.message).toContain(message);
});
