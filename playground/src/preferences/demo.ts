// The DPO stage's settings. They suit a nano model and about a hundred pairs.

import type { Settings } from "../../../src/runs/index.ts";

export const DPO_DEMO: Partial<Settings> = {
  maxSteps: 40,
  batchSize: 8,
  lr: 2e-4,
  // The loss then lets go of a pair early. With a low beta, brevity pushes on until words break.
  beta: 1,
  schedule: "linear",
  warmupRatio: 0.1,
  tune: "off",
};
