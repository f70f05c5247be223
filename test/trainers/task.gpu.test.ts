// The optional parts of the task interface, through a task that a user wrote.

import { expect, test } from "vitest";
import { nn, tensor } from "../../src/index.ts";
import { customTask } from "../../src/runs/custom/open.ts";
import { memoryHost, runOn } from "../runs/fixtures.ts";

test("a task counts its tokens, computes metrics on the host, and trains on the rows of its rollout", async () => {
  const task = customTask({
    model: (device) => new nn.Linear(device, 1, 1),
    data: () => ({ train: [1, 2, 3, 4], validation: [1, 2, 3] }),
    batch: (device, rows) => tensor(device, rows, [rows.length, 1]),
    loss: (model, x) => ({ loss: model.forward(x).pow(2).sum(), x: x.sum() }),
    tokens: (row) => ({ total: row, targets: 1 }),
    rollout: async (_, rows) => rows.map((row) => 11 * row),
    hostMetrics: {
      names: ["odd"],
      count: async (_, rows) => ({ odd: [rows.filter((row) => row % 2).length, rows.length] }),
    },
  });
  const options = { task, out: "run", maxSteps: 1, batchSize: 2, gradAccum: 2, tune: "off" } as const;
  const { all } = await runOn(await memoryHost(), options);
  expect(all("start")[0].plan).toMatchObject({ tokens: 10, scoredTokens: 4 });
  expect(all("step")[0].metrics.x).toBe(27.5);
  expect(all("eval")[0].metrics).toMatchObject({ eval_x: 22, eval_odd: 2 / 3 });
});
