import { expect, test } from "vitest";
import { lrSchedule } from "../../src/index.ts";
import { learningRate, type Schedule } from "../../src/optim/schedules.ts";

const BASE: Schedule = {
  schedule: "constant",
  lr: 1,
  minLr: 0,
  warmupSteps: 2,
  totalSteps: 10,
  numCycles: 1,
  modelWidth: 512,
};
const COSINE = [0, 0.5, 1, 0.9619, 0.8536, 0.6913, 0.5, 0.3087, 0.1464, 0.0381, 0, 0];

test.for<[Partial<Schedule>, number[]]>([
  [{}, [0, 0.5, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]],
  [{ schedule: "linear" }, [0, 0.5, 1, 0.875, 0.75, 0.625, 0.5, 0.375, 0.25, 0.125, 0, 0]],
  [{ schedule: "cosine" }, COSINE],
  [{ schedule: "cosine_with_restarts" }, COSINE],
  [{ schedule: "cosine_with_restarts", numCycles: 2 }, [0, 0.5, 1, 0.8536, 0.5, 0.1464, 1, 0.8536, 0.5, 0.1464, 0]],
  [{ schedule: "cosine", lr: 3, minLr: 1, totalSteps: 4 }, [0, 1.5, 3, 2, 1, 1]],
  [{ schedule: "linear", warmupSteps: 0, totalSteps: 2 }, [1, 0.5, 0]],
  [{ schedule: "linear", totalSteps: 2 }, [0, 0.5, 1, 0]],
  [{ schedule: "noam", modelWidth: 4, warmupSteps: 0 }, [0.5, 0.5, 0.3536, 0.2887, 0.25]],
  [{ schedule: "noam", modelWidth: 1, warmupSteps: 4, minLr: 0.42 }, [0.125, 0.125, 0.25, 0.375, 0.5, 0.4472, 0.42]],
])("%j", ([settings, rates]) => {
  expect(rates.map((_, done) => Number(learningRate({ ...BASE, ...settings }, done).toFixed(4)))).toEqual(rates);
});

test("noam gives the rates of NeMo's recipe", () => {
  const rateAt = (done: number) => learningRate({ ...BASE, schedule: "noam", lr: 5, warmupSteps: 10_000 }, done);
  const rates = [0, 1, 10_000, 40_000].map((done) => rateAt(done).toExponential(4));
  expect(rates).toEqual(["2.2097e-7", "2.2097e-7", "2.2097e-3", "1.1049e-3"]);
});

test("lrSchedule is a cosine by default, and a constant needs no length", () => {
  const rateAt = lrSchedule({ lr: 1, warmupSteps: 2, totalSteps: 10 });
  expect(COSINE.map((_, done) => Number(rateAt(done).toFixed(4)))).toEqual(COSINE);
  expect([0, 1, 2, 99].map(lrSchedule({ schedule: "constant", lr: 2, warmupSteps: 2 }))).toEqual([0, 1, 2, 2]);
});
