import { expect, test } from "vitest";
import { checkMemory, diskNeeded } from "../../server-runner/launch/room.ts";
import { RUN_SCHEMA, type RunPlan } from "../../src/runs/index.ts";

const GIB = 2 ** 30;
const plan = {
  gpus: 2,
  gpuBytes: 10 * GIB,
  checkpointBytes: 1200,
  trainableParameters: 100,
  totalSteps: 100,
  tokens: 500,
  tokensPerStep: 10,
} as RunPlan;

test("ranks that share a GPU add up, and the advice leaves out what is already done", () => {
  const check = (settings: object, sharers: number) => () =>
    checkMemory(plan, RUN_SCHEMA.parse(settings), "GPU 0", 16 * GIB, sharers);
  expect(check({}, 1)).not.toThrow();
  expect(check({}, 2)).toThrow(
    /16\.0 GiB .* 10\.0 GiB for each of the 2 ranks.*--zero.*--grad-checkpoint.*--batch-size/s,
  );
  expect(check({ zero: 3, batchSize: 1 }, 2)).toThrow("\nTry a lower --seq-len.");
});

test.each([
  ["one save and the result", {}, [], 1200 + 400],
  ["a smaller result", { exportDtype: "bf16" }, [], 1200 + 200],
  ["a save each epoch", { saveEvery: "epoch" }, [], 2400 + 400],
  ["a save at each half of the run", { saveEvery: 0.5 }, [], 2400 + 400],
  ["the kept ones and the one being written", { saveEvery: 10 }, [], 3600],
  ["the best one too", { evalEvery: 10, valSplit: 0.1 }, [], 4800],
  ["less those that are there", { saveEvery: 10 }, [50, 40], 1200],
  ["a save before any can go", { saveEvery: 10, keepLast: 1 }, [50, 40, 30], 1200],
  ["only the result", { saveEvery: 10 }, [100, 90], 400],
])("the disk must hold %s", (_, settings, present, bytes) => {
  expect(diskNeeded(plan, RUN_SCHEMA.parse(settings), present)).toBe(bytes);
});
