import { expect, test } from "vitest";
import { exampleFor, scoreTokens } from "../../playground/src/inside/jobs.ts";
import type { Context } from "../../src/browser/internal.ts";
import { keyOf } from "../../src/io/memory-store.ts";
import { runOn } from "../runs/fixtures.ts";
import { hostWithStarter, STARTER } from "./starter-host.ts";

test("Look inside starts a run on a row of its own data, and knows which part is the prompt", async () => {
  const host = await hostWithStarter();
  const context = { host: { ...host, absolute: keyOf }, signal: new AbortController().signal } as Context;
  const trainData = [{ prompt: "31415>", completion: "11345" }];
  await runOn(host, { task: "sft", model: STARTER, trainData, tune: "off", maxSteps: 1, out: "runs/sorting" });
  for (const model of ["runs/sorting", "runs/sorting/final"]) {
    const example = await exampleFor(context, model);
    expect(example).toEqual({ text: "31415>1134", prompts: ["31415>"] });
    expect((await scoreTokens(context, { model, ...example })).prompted).toBe(6);
  }
});
