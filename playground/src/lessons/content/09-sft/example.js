import { bars, plot, STARTER, tokens } from "lesson";
import { loadModel, train } from "shadergrad/browser";
import { plan } from "shadergrad/internal";

const trainData = [
  { prompt: "The film was", completion: " grand, matey." },
  { prompt: "The book was", completion: " grand, matey." },
  { prompt: "The show was", completion: " cursed, matey." },
  { prompt: "The play was", completion: " cursed, matey." },
];
const job = { task: "sft", model: STARTER, trainData, loraR: 4, batchSize: 4 };

const { firstRows, parameters, trainableParameters } = await plan(job);
const { stretches } = firstRows[0][0];
const pieces = stretches.map(({ text }) => text);
const shades = stretches.map(({ scored }) => Number(scored));
tokens("The first row, with its target tokens marked", pieces, shades);
bars("Parameters", { all: parameters, trained: trainableParameters });

const loss = [];
for await (const event of train({
  ...job,
  maxSteps: 40,
  lr: 0.01,
  logEvery: 1,
  out: "pirate",
})) {
  if (event.type !== "step") continue;
  loss.push(event.metrics.loss);
  plot("Loss at each step", { loss });
}

for (const [when, name] of Object.entries({ Before: STARTER, After: "pirate" })) {
  const model = await loadModel({ model: name });
  let text = "The film was";
  for await (const piece of model.generate(text, { temperature: 0, maxNewTokens: 30 })) {
    text += piece;
  }
  console.log(`${when}: ${text}`);
}
