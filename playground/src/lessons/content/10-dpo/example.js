import { bars, plot, STARTER } from "lesson";
import { train } from "shadergrad/browser";

const trainData = [
  { prompt: "The film was", chosen: " great.", rejected: " dull." },
  { prompt: "The book was", chosen: " lovely.", rejected: " awful." },
  { prompt: "The show was", chosen: " fun.", rejected: " bad." },
  { prompt: "The play was", chosen: " superb.", rejected: " weak." },
];
const job = { task: "dpo", model: STARTER, trainData, batchSize: 4, logEvery: 1 };
const pace = { lr: 5e-4, schedule: "constant", maxSteps: 20 };

const [losses, gaps, moves] = [{}, {}, {}];
for (const beta of [0.1, 5]) {
  const name = `beta ${beta}`;
  [losses[name], gaps[name]] = [[], []];
  for await (const event of train({ ...job, ...pace, beta })) {
    if (event.type !== "step") continue;
    // A reward divided by beta is the change in an answer's log-probability.
    const change = (what) => event.metrics[`rewards/${what}`] / beta;
    losses[name].push(event.metrics.loss);
    gaps[name].push(change("margins"));
    moves[`${name}: chosen`] = change("chosen");
    moves[`${name}: rejected`] = change("rejected");
    plot("Loss at each step", losses);
    plot("How far the gap in log-probability has moved", gaps);
  }
}
bars("Change in log-probability", moves);
