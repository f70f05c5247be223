import { bars, plot, STARTER } from "lesson";
import { train } from "shadergrad/browser";

const trainData = [
  { prompt: "The film was", chosen: " great.", rejected: " dull." },
  { prompt: "The book was", chosen: " lovely.", rejected: " awful." },
  { prompt: "The show was", chosen: " fun.", rejected: " bad." },
  { prompt: "The play was", chosen: " superb.", rejected: " weak." },
];
const job = { task: "dpo", model: STARTER, trainData, batchSize: 4, logEvery: 1 };

const [losses, gaps, moves] = [{}, {}, {}];
for (const beta of [0.1, 2]) {
  const name = `beta ${beta}`;
  [losses[name], gaps[name]] = [[], []];
  for await (const { type, metrics } of train({ ...job, beta, lr: 3e-4, maxSteps: 20 })) {
    if (type !== "step") continue;
    // A reward divided by beta is the change in an answer's log-probability.
    losses[name].push(metrics.loss);
    gaps[name].push(metrics["rewards/margins"] / beta);
    moves[`${name}, chosen`] = metrics["rewards/chosen"] / beta;
    moves[`${name}, rejected`] = metrics["rewards/rejected"] / beta;
    plot("Loss at each step", losses);
    plot("How far the gap in log-probability has moved", gaps);
  }
}
bars("Change in log-probability", moves);
