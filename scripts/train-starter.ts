// `npm run train:starter`: makes the playground's starter model as a visitor would, only for longer. A nano model is
// pretrained on Moby-Dick, and then tuned on the generated reviews.

import { createHash } from "node:crypto";
import { cp, mkdtemp, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { TOYS } from "../playground/src/toys/toys.ts";
import { type TrainOptions, train } from "../server-runner/index.ts";

const TARGET = fileURLToPath(new URL("../playground/models", import.meta.url));

/** Resolves to the model's folder. */
async function run(options: TrainOptions): Promise<string> {
  for await (const event of train({ ...options, logEvery: 100, sampleEvery: 0 })) {
    if (event.type === "step") console.log(`step ${event.step}: loss ${event.metrics.loss.toFixed(3)}`);
    if (event.type === "end" && event.model) return event.model;
  }
  throw new Error("The run ended without a model.");
}

const work = await mkdtemp(join(tmpdir(), "starter-"));
try {
  const base = await run({ out: join(work, "pretrain") });
  const { rows, settings } = TOYS.reviews;
  const model = await run({
    ...settings,
    task: "sft",
    model: base,
    trainData: rows(0),
    maxSteps: 800,
    weightDecay: 0.2,
    out: join(work, "sft"),
  });
  // The folder's name follows the weights, so a visitor's runs keep the starter that they began from.
  const weights = await readFile(join(model, "model.safetensors"));
  const folder = join(TARGET, `starter-${createHash("sha256").update(weights).digest("hex").slice(0, 6)}`);
  await rm(TARGET, { recursive: true, force: true });
  await cp(model, folder, { recursive: true });
  console.log(`The starter is in ${folder}.`);
} finally {
  await rm(work, { recursive: true });
}
