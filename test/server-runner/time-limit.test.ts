import { expect, test } from "vitest";
import { DURATION, secondsOf, TimeLimit } from "../../server-runner/launch/time-limit.ts";
import type { TrainEvent } from "../../src/runs/index.ts";

test.each([
  ["45s", 45],
  ["90m", 5400],
  ["1.5h", 5400],
  ["1h30m", 5400],
  ["1:30:00", 5400],
  ["2-00:00:10", 172_810],
])("%s is %d seconds", (text, seconds) => {
  expect(secondsOf(text)).toBe(seconds);
});

test.each(["", "90", "1:30", "0s", "1.2.3h", "30m1h", "soon"])("%j is no time limit", (text) => {
  expect(DURATION.schema.safeParse(text).success).toBe(false);
});

test("time is left for a step and a save, as estimated and then as measured", () => {
  const limit = new TimeLimit(3600);
  limit.report({ type: "start", plan: { checkpointBytes: 5e9 } } as TrainEvent, 10);
  expect(limit.stopAt).toBe(3600 - 202);
  limit.report({ type: "progress", step: 1 }, 500); // With the time to compile.
  limit.report({ type: "progress", step: 2 }, 520);
  limit.report({ type: "checkpoint", step: 2, path: "" }, 550);
  expect(limit.stopAt).toBe(3600 - 102);
  limit.report({ type: "progress", step: 3 }, 560);
  limit.report({ type: "progress", step: 4 }, 570);
  limit.report({ type: "progress", step: 5 }, 580);
  limit.report({ type: "checkpoint", step: 3, path: "" }, 580); // Written in the background.
  expect(limit.stopAt).toBe(3600 - 82);
  limit.report({ type: "progress", step: 6 }, 1700);
  expect(limit.stopAt).toBe(1800);
});
