import { bars, mobyDick } from "lesson";
import { plan } from "shadergrad/internal";

const ranks = 8;
const { parameters, gpuBytes } = await plan({
  task: "pretrain",
  model: "medium", // or nano, tiny, mini, small, large
  trainData: new File([await mobyDick()], "moby-dick.txt"),
  seqLen: 256,
  batchSize: 2, // on each rank
  gradCheckpoint: false,
});
console.log(parameters.toLocaleString("en-US"), "parameters");

const [weights, gradients, averages] = [4, 4, 8].map((size) => (size * parameters) / 1e6);
const rest = gpuBytes / 1e6 - weights - gradients - averages;
bars("MB on one GPU", { weights, gradients, averages, "activations and the rest": rest });
bars(`MB on each of ${ranks} ranks`, {
  "no ZeRO": rest + weights + gradients + averages,
  "stage 1": rest + weights + gradients + averages / ranks,
  "stage 2": rest + weights + (gradients + averages) / ranks,
  "stage 3": rest + (weights + gradients + averages) / ranks,
});
