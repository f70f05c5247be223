// What the runner may import from this folder. The package does not export it.

export { withReward } from "../../runs/reward.ts";
export { type Evaluated, type Evaluating, evaluateModel } from "./evaluate-model.ts";
export { recognizeTask } from "./recognize-task.ts";
