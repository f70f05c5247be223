import { heatmap, plot } from "lesson";
import { AdamW, compile, openDevice, parameter, tensor } from "shadergrad";

const prompts = ["1+1", "2+1", "2+2", "4+1", "3+3", "5+2", "4+4", "6+3"];
const digits = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9];
const [numGenerations, beta] = [8, 0.04];

const sum = (values) => values.reduce((a, b) => a + b);
const mean = (values) => sum(values) / values.length;

function rewardOf(prompt, completion) {
  return completion === sum(prompt.split("+").map(Number)) ? 1 : 0;
}
function advantagesOf(rewards) {
  const centred = rewards.map((reward) => reward - mean(rewards));
  const std = Math.sqrt(sum(centred.map((x) => x * x)) / (rewards.length - 1));
  return centred.map((x) => x / (std + 1e-4));
}
function sample(probabilities) {
  const draw = Math.random() * sum(probabilities);
  return digits.find((digit) => sum(probabilities.slice(0, digit + 1)) >= draw);
}

// The policy is a row of logits for each prompt. The reference is how it starts.
const device = await openDevice();
const zeros = Array(prompts.length * digits.length).fill(0);
const logits = parameter(device, zeros, [prompts.length, digits.length]);
const refLogProb = Math.log(1 / digits.length);
const optimizer = new AdamW([logits], { lr: 0.1 });

const trainStep = compile((completions, advantages) => {
  const logProbs = logits.logSoftmax().gather(completions, 1);
  const ratio = logProbs.sub(logProbs.detach()).exp();
  const gap = logProbs.neg().add(refLogProb);
  const kl = gap.exp().sub(gap).sub(1).mul(ratio);
  const loss = ratio.mul(advantages).neg().add(kl.mul(beta)).mean();
  optimizer.step(loss.backward());
  return kl.mean();
});

const [reward, kl, shape] = [[], [], [prompts.length, numGenerations]];
for (let step = 0; step < 50; step++) {
  const policy = await logits.softmax().read();
  const groups = prompts.map((_, row) => {
    const probabilities = policy.slice(row * digits.length, (row + 1) * digits.length);
    return Array.from({ length: numGenerations }, () => sample(probabilities));
  });
  const rewards = groups.map((group, row) => group.map((c) => rewardOf(prompts[row], c)));
  const advantages = rewards.flatMap(advantagesOf);
  if (step === 0) {
    for (const [row, group] of groups.entries())
      console.log(`${prompts[row]} =`, ...group);
    const samples = Array.from({ length: numGenerations }, (_, i) => `#${i + 1}`);
    heatmap("The advantages of those first groups", advantages, prompts, samples);
  }

  const completions = tensor(device, Uint32Array.from(groups.flat()), shape);
  kl.push(await (await trainStep(completions, tensor(device, advantages, shape))).item());
  reward.push(mean(rewards.flat()));
  plot("Mean reward at each step", { reward });
  plot("KL divergence from the reference", { kl });
  heatmap("The policy: each digit's probability", policy, prompts, digits);
}
const [first, last] = [reward[0], reward.at(-1)].map((value) => value.toFixed(2));
console.log(`The mean reward went from ${first} to ${last}.`);
