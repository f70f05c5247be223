// Attention's shaders grow with the head width and are slow to compile, so wide heads run on one adapter only.

import { expect, test } from "vitest";
import type { TuningProblem } from "../../src/gpu/kernel.ts";
import { type Outcome, Trials } from "../../src/gpu/trials.ts";
import { attentionTuning, causal, checkAttention } from "../support/check-attention.ts";
import { fullDevice } from "../support/devices.ts";

checkAttention("a head of one and a half tiles", [37, 37, 2, 1, 48], causal);
checkAttention("the widest head", [35, 35, 2, 1, 256], causal);

test("the tuner's sample runs all three passes, and its check tells right from wrong in each", async () => {
  const [device, tuning] = [await fullDevice(), attentionTuning(256, "f32")];
  const sample = tuning.sample?.(device.capabilities) as TuningProblem;
  expect(sample.launches.map(({ kernel }) => kernel.name)).toEqual(["attention", "attention dQ", "attention dK dV"]);
  const trials = new Trials(device, sample);
  const run = async (variant: string) =>
    (await trials.run(variant, { deadline: performance.now() + 150_000 })) as Outcome;
  const expected = await run("workgroup");
  for (const variant of tuning.variants(device.capabilities).filter((each) => each !== "workgroup")) {
    expect(trials.agree(await run(variant), expected), variant).toBe(true);
  }
  trials.dispose();
  for (const [at, { length }] of expected.outputs.entries()) {
    const outputs = expected.outputs.with(at, new Float32Array(length));
    expect(trials.agree({ ...expected, outputs }, expected), `zeros in output ${at}`).toBe(false);
  }
});
