// `npm run bench:dpo`: whole DPO steps on pairs whose prompt is three times as long as an answer. The same job runs
// with the prompt computed once, as shadergrad does it, and twice, as other trainers do. They take turns on one
// device, and their losses must agree.

import { openDevice } from "../server-runner/library.ts";
import { mobyDick } from "../src/generated/moby-dick.ts";
import { MemoryStore } from "../src/io/memory-store.ts";
import type { Decoder } from "../src/models/decoder.ts";
import { resolveConfig } from "../src/runs/config/config.ts";
import { givenOptions } from "../src/runs/config/options.ts";
import { RUN_SCHEMA } from "../src/runs/config/schema.ts";
import { makeTrainer } from "../src/runs/setup.ts";
import { openText } from "../src/runs/text/open.ts";
import type { Task } from "../src/trainers/task.ts";
import type { Pair } from "../src/trainers/tasks/dpo.ts";
import { chooseVariants } from "../src/tuning/cache.ts";

const [ANSWER, PAIRS, STEPS, UNTIMED] = [32, 4, 42, 2];

function computingTwice(task: Task): Task {
  return {
    ...task,
    batch(device, pairs, context) {
      const rows = (pairs as Pair[]).flatMap(({ prompt, chosen, rejected }) => [
        { prompt, answers: [chosen] },
        { prompt, answers: [rejected] },
      ]);
      return {
        ...(task.batch(device, pairs, context) as object),
        packed: (context.model as Decoder).pack(rows, { answers: 2 * context.batchSize }),
      };
    },
  };
}

// A token is a byte, and each answer gets an end token.
const text = mobyDick.replace(/[^ -~]+/g, " ");
const trainData = Array.from({ length: PAIRS * STEPS }, (_, row) => {
  const piece = (start: number, length: number): string => text.slice(1000 * row + start, 1000 * row + start + length);
  return { prompt: piece(0, 3 * ANSWER), chosen: piece(3 * ANSWER, ANSWER - 1), rejected: piece(500, ANSWER - 1) };
});
const device = await openDevice();
const host = { store: new MemoryStore(), openDevice };
const options = { task: "dpo", model: "tiny", trainData, batchSize: PAIRS, lr: 1e-4 };
const job = await openText(host, resolveConfig(givenOptions(RUN_SCHEMA, options)));
const trainers = [makeTrainer(job, device), makeTrainer({ ...job, task: computingTwice(job.task) }, device)];
await chooseVariants(trainers[0], host, { tune: "auto" });
await job.precompute?.(
  trainers[0],
  { store: host.store, folder: "run", mark: "bench", checkpoint: false, loadModel: async () => {} },
  {},
);

const seconds = [0, 0];
let gap = 0;
for (let done = 0; done < STEPS; done++) {
  const losses: number[] = [];
  for (const [which, trainer] of trainers.entries()) {
    const began = performance.now();
    losses.push((await trainer.metrics(await trainer.step(done, await job.loader.read(done)))).loss);
    if (done >= UNTIMED) seconds[which] += (performance.now() - began) / 1000;
  }
  gap = Math.max(gap, Math.abs(losses[0] - losses[1]));
}

const [once, twice] = seconds.map((time) => (PAIRS * (STEPS - UNTIMED)) / time);
console.log(`Adapter: ${device.name}${device.capabilities.software ? " (software: the figures are a CPU's)" : ""}`);
console.log(
  `Pairs a second: ${once.toFixed(1)} with the prompt computed once, and ${twice.toFixed(1)} with it computed twice.`,
);
console.log(
  `Sharing the prompt is ${(once / twice).toFixed(2)}x as fast. The losses differ by at most ${gap.toExponential(1)}.`,
);
if (!(gap < 1e-3)) process.exitCode = 1;
device.destroy();
