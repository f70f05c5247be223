import { plot, TOYS } from "lesson";
import { train } from "shadergrad/browser";

const reviews = TOYS.reviews.rows(1).map((row) => row.prompt + row.completion);

const run = train({
  task: "pretrain",
  model: "nano",
  trainData: new File([reviews.join("\n")], "reviews.txt"),
  seqLen: 32, // tokens in a window
  batchSize: 4, // windows in a step
  maxSteps: 80,
  lr: 6e-3,
  warmupSteps: 8,
  logEvery: 1,
  sampleEvery: 20,
  samplePrompt: "The film was",
  sampleTokens: 24,
});

const loss = [];
for await (const event of run) {
  if (event.type === "step") {
    loss.push(event.metrics.loss);
    plot("Loss at each step", { loss });
  }
  if (event.type === "sample") console.log(`Step ${event.step}:`, [event.text]);
}
