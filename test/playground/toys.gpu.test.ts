import { expect, test } from "vitest";
import { markAnswers } from "../../playground/src/toys/marking.ts";
import { TOYS } from "../../playground/src/toys/toys.ts";
import { runOn } from "../runs/fixtures.ts";
import { hostWithStarter, modelIn, STARTER } from "./starter-host.ts";

test("under its settings the starter learns to sort digits that it never saw together", async () => {
  const host = await hostWithStarter();
  const rightOf = async (name: string): Promise<number> =>
    (await markAnswers(await modelIn(host, name), "sorting", 0)).filter(({ right }) => right).length;
  const { rows, settings } = TOYS.sorting;
  await runOn(host, { ...settings, task: "sft", model: STARTER, trainData: rows(0), out: "run" });
  expect(await rightOf(STARTER)).toBe(0);
  expect(await rightOf("run")).toBeGreaterThan(0.8 * 64);
});
