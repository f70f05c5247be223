// `npm run train:starter -- [NAME...]`: makes the models that come with the playground, or only the named ones.

import { createHash } from "node:crypto";
import { cp, mkdtemp, readdir, readFile, rm } from "node:fs/promises";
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

/** Each is given a folder to work in. */
const MODELS: Record<string, (work: string) => Promise<string>> = {
  /** As a visitor would make it, only for longer: pretrained on Moby-Dick, and then tuned on the generated reviews. */
  async starter(work) {
    const model = await run({ out: join(work, "pretrain") });
    const { rows, settings } = TOYS.reviews;
    const out = join(work, "sft");
    return run({ ...settings, task: "sft", model, trainData: rows(0), maxSteps: 800, weightDecay: 0.2, out });
  },

  /** For GRPO. Its SFT ends when about half of its answers are right. From a tenth, GRPO collapses. */
  sorter(out) {
    const { rows, settings } = TOYS.sorting;
    return run({ ...settings, task: "sft", model: "nano", trainData: rows(0), maxSteps: 106, out });
  },
};

const names = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(MODELS);
for (const name of names) {
  if (!Object.hasOwn(MODELS, name)) throw new Error(`Name some of ${Object.keys(MODELS).join(", ")}.`);
  const work = await mkdtemp(join(tmpdir(), `${name}-`));
  try {
    const model = await MODELS[name](work);
    // The folder's name follows the weights, so a visitor's runs keep the model that they began from.
    const weights = await readFile(join(model, "model.safetensors"));
    const folder = join(TARGET, `${name}-${createHash("sha256").update(weights).digest("hex").slice(0, 6)}`);
    for (const old of await readdir(TARGET))
      if (old.startsWith(`${name}-`)) await rm(join(TARGET, old), { recursive: true });
    await cp(model, folder, { recursive: true, filter: (path) => !path.endsWith("README.md") });
    console.log(`The ${name} is in ${folder}.`);
  } finally {
    await rm(work, { recursive: true });
  }
}
