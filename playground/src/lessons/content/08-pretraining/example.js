import { plot, TOYS } from "lesson";
import { train } from "shadergrad/browser";

const reviews = TOYS.reviews.rows(1).map((row) => row.prompt + row.completion);

const run = train({
  task: "pretrain",
  model: "nano",
  trainData: new File([reviews.join("\n")], "reviews.txt"),
  seqLen: 32, // tokens in a window
  batchSize: 4, // windows in a step
  maxSteps: 180,
  lr: 4e-3,
  warmupSteps: 40,
  schedule: "linear",
  logEvery: 1,
  sampleEvery: 45,
  samplePrompt: "The ",
  sampleTokens: 28,
});

const loss = [];
for await (const event of run) {
  if (event.type === "step") {
    loss.push(event.metrics.loss);
    plot("Loss at each step", { loss });
  }
  if (event.type === "sample")
    console.log(`Step ${event.step}:`, JSON.stringify(event.prompt + event.text));
}
