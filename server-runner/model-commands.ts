// `runner generate` and `runner eval`: the commands that use a trained model.

import type { z } from "zod";
import {
  EVALUATE_SCHEMA,
  GENERATE_SCHEMA,
  InputError,
  type LanguageModel,
  LOAD_SCHEMA,
  loadModelOn,
  optionsOf,
  TYPES,
} from "../src/internal.ts";
import { nodeHost } from "./host.ts";
import { stopSignal } from "./signals.ts";
import { print, printable, showStatus } from "./terminal.ts";

export const GENERATE_FLAGS = LOAD_SCHEMA.extend({
  prompt: optionsOf("Sampling")(TYPES.text, "", "The text to continue. Default: none"),
  ...GENERATE_SCHEMA.shape,
});

export const EVAL_FLAGS = LOAD_SCHEMA.extend({
  ...EVALUATE_SCHEMA.shape,
  valData: optionsOf("Data")(TYPES.files, undefined, {
    help: "Files, folders or globs: text, JSONL or token files. They may also be given without the flag",
    aliases: ["data", "val_manifest"],
  }),
});

export async function generateCommand(settings: Partial<z.output<typeof GENERATE_FLAGS>>): Promise<void> {
  const { model, tokenizer, prompt = "", ...sampling } = settings;
  const { stdout } = process;
  await withModel({ model, tokenizer }, async (loaded, signal) => {
    for await (const piece of loaded.generate(prompt, { ...sampling, signal })) {
      // A pipe or a file gets exactly the model's text. Once its reader has left, there is nobody to write for.
      if (await new Promise((written) => stdout.write(stdout.isTTY ? printable(piece) : piece, written))) return;
    }
    if (stdout.isTTY) stdout.write("\n");
    signal.throwIfAborted();
  });
}

export async function evalCommand({ model, tokenizer, ...data }: Partial<z.output<typeof EVAL_FLAGS>>): Promise<void> {
  if (!data.valData) throw new InputError("There is nothing to evaluate on. Give files, or --val-data.");
  await withModel({ model, tokenizer }, async (loaded, signal) => {
    showStatus("Evaluating...");
    print(JSON.stringify(await loaded.evaluate({ ...data, signal })));
  });
}

async function withModel(
  { model, tokenizer }: z.output<typeof LOAD_SCHEMA>,
  use: (model: LanguageModel, signal: AbortSignal) => Promise<void>,
): Promise<void> {
  if (!model) throw new InputError("Give --model: a Hugging Face folder or a run folder.");
  const signal = stopSignal();
  const loaded = await loadModelOn(nodeHost(), { model, tokenizer, signal });
  try {
    await use(loaded, signal);
  } finally {
    showStatus("");
    await loaded.dispose();
  }
}
