// Jobs of real size, as the planner has them for a GPU of an H100's speed.

import { expect, test } from "vitest";
import { countsOf, programsOf } from "../../bench/drivers/workloads.ts";
import { BASELINE } from "../../src/gpu/device.ts";

const LARGE = { ...BASELINE, bindingBytes: 2 ** 31 };

test("a micro-batch of GPT-2 124M takes at most 20 submits, and has the operations of its products", async () => {
  const { submits, flops } = countsOf((await programsOf("GPT-2 124M, 8 x 1,024", LARGE))[0]);
  expect(submits).toBeLessThanOrEqual(20);
  // Backward makes the logits and attention's scores again.
  const [blocks, head, attention] = [6 * 12 * 12 * 768 ** 2, 8 * 50_257 * 768, 12 * 18 * 768 * 512.5];
  expect(flops / (8192 * (blocks + head + attention))).toBeCloseTo(1, 3);
});

test("no large launch of the 3B pretraining is cut to fewer than 1,000 workgroups", async () => {
  expect(countsOf((await programsOf("pretrain-3b", LARGE))[0]).smallestCut).toBeGreaterThanOrEqual(1000);
});
