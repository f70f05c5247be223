import { type Check, demand } from "../../sandbox/check.ts";

const STEPS = 60;
const GOAL = 2.7;
/** Well above this, the first steps overshoot. */
const BRISK_RATE = 0.01;

export const exercise: Check = async ({ exports, modules, draw }) => {
  const { lr, warmupSteps = 0, ...others } = (exports.settings ?? {}) as { lr?: number; warmupSteps?: number };
  demand(typeof lr === "number", 'The check looks for "export const settings", with a number as its lr.');
  demand(Object.keys(others).length === 0, `Set only lr and warmupSteps, not ${Object.keys(others).join(" or ")}.`);

  const fileOf = (seed: number, count: number): File => {
    const rows = modules.lesson.TOYS.reviews.rows(seed).slice(0, count);
    return new File([rows.map(({ prompt, completion }) => prompt + completion).join("\n")], `${seed}.txt`);
  };
  const run = modules["shadergrad/browser"].train({
    ...{ task: "pretrain", model: "nano", trainData: fileOf(2, 400), valData: fileOf(3, 20) },
    ...{ seqLen: 32, batchSize: 4, maxSteps: STEPS, logEvery: 1, lr, warmupSteps },
    ...{ adamBeta2: 0.999, weightDecay: 0.01 },
  });
  const loss: number[] = [];
  let reached = Number.NaN;
  for await (const event of run) {
    if (event.type === "eval") reached = event.metrics.eval_loss;
    if (event.type !== "step") continue;
    loss.push(event.metrics.loss);
    draw.plot("Loss at each step", { training: loss, goal: loss.map(() => GOAL) });
  }
  // A warm-up that outlasts the run never reaches lr.
  const peak = lr * Math.min(1, STEPS / warmupSteps);
  const advice =
    peak > BRISK_RATE ? "The steps overshoot: lower the rate." : "It learns too slowly: take larger steps, sooner.";
  demand(reached < GOAL, `The validation loss is ${reached.toFixed(2)}, and the goal is ${GOAL}. ${advice}`);
  return `The validation loss is ${reached.toFixed(2)}, a perplexity of ${Math.exp(reached).toFixed(1)}.`;
};
