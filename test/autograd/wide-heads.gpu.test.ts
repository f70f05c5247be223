// Attention's shaders grow with the head width and are slow to compile, so wide heads run on one adapter only.

import { expect, test } from "vitest";
import { BASELINE } from "../../src/gpu/device.ts";
import {
  attentionForward,
  attentionKeyBackward,
  attentionQueryBackward,
} from "../../src/kernels/attention/attention.ts";
import { faultOf } from "../../src/tuning/known-answer.ts";
import { attentionTuning, causal, checkAttention } from "../support/check-attention.ts";
import { fullDevice } from "../support/devices.ts";
import { from } from "../support/tiers.ts";

if (from("full")) {
  checkAttention("a head of one and a half tiles", [37, 37, 2, 1, 48], causal);
  checkAttention("the widest head", [35, 35, 2, 1, 256], causal);
}

// A head of 72 takes several pieces in each of the GPU's products, and the last of them is short.
test.for(from("full") ? ["workgroup", "workgroup-staged1"] : ["workgroup-staged1"])(
  "%s on a head of several pieces",
  async (variant) => {
    for (const pass of [attentionForward, attentionQueryBackward, attentionKeyBackward]) {
      const kernel = pass({ queries: 1, keys: 1, heads: 1, kvHeads: 1, width: 72, scale: 1 });
      expect(await faultOf(await fullDevice(), kernel, variant), kernel.name).toBeUndefined();
    }
  },
);

test("the demo's head takes the variant that SwiftShader compiles quickly, which agrees with float64", async ({
  skip,
}) => {
  const device = await fullDevice();
  const defaultOn = (kernels: "cpu" | "gpu", minSubgroup: number) =>
    attentionTuning(32, "f32").variants({ ...BASELINE, kernels, minSubgroup })[0];
  expect([defaultOn("cpu", 4), defaultOn("cpu", 8), defaultOn("gpu", 4)]).toEqual([
    "subgroup-4",
    "registers",
    "workgroup",
  ]);
  skip(device.capabilities.minSubgroup < 4);
  for (const pass of [attentionForward, attentionQueryBackward, attentionKeyBackward]) {
    const kernel = pass({ queries: 1, keys: 1, heads: 1, kvHeads: 1, width: 32, scale: 1 });
    expect(await faultOf(device, kernel, "subgroup-4"), kernel.name).toBeUndefined();
  }
});
