import { expect, test } from "vitest";
import { type Measurement, objection, table } from "../../bench/results.ts";

function measured(name: string, losses: number[], seconds = [9, 9, 1]): Measurement {
  const steps = losses.map((loss, step) => ({
    loss,
    seconds: seconds[step],
    dispatches: 1,
    submits: 1,
    buffersMade: 0,
  }));
  return { name, adapter: "one", software: true, steps, peakBytes: 0, liveBytes: 0 };
}

test("figures are compared only if every loss agrees, on one adapter", () => {
  const peer = measured("peer", [5, 4, 3]);
  expect(objection([peer, measured("other", [5, 4.0001, 3])])).toBeUndefined();
  expect(objection([peer, measured("other", [5, 4.01, 3])])).toMatch(/differ by 1.0e-2/);
  expect(objection([peer, measured("other", [5, Number.NaN, 3])])).toMatch(/not finite/);
  expect(objection([peer, { ...peer, adapter: "two" }])).toMatch(/different adapters/);
});

test("the ratio is to the faster peer, without the warm-up", () => {
  const runs = [
    measured("slow", [5, 4, 3], [1, 1, 4]),
    measured("fast", [5, 4, 3], [1, 1, 2]),
    measured("shadergrad", [5, 4, 3], [99, 99, 0.5]),
  ];
  expect(table(runs, { rows: 8, length: 128 })).toMatch(/shadergrad \| +2,048 \| +4\.00x/);
});
