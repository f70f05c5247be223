// `runner generate` and `runner export`: the commands that use a trained model.

import type { z } from "zod";
import { InputError } from "../../src/errors.ts";
import type { Host } from "../../src/host.ts";
import { LOAD_SCHEMA, type LoadOptions, loadModelOn } from "../../src/inference/index.ts";
import { type EXPORT_SCHEMA, exportOn, GENERATE_SCHEMA, optionsOf, TYPES } from "../../src/runs/index.ts";
import { nodeHost } from "../host/host.ts";
import { stopSignal } from "../launch/signals.ts";
import { progressShower } from "../reporters/run-report.ts";
import { print, printable, showStatus } from "./terminal.ts";

export const GENERATE_FLAGS = LOAD_SCHEMA.extend({
  prompt: optionsOf("Sampling")(TYPES.text, "", "The text to continue, or the user's message. Default: none"),
  image: optionsOf("Sampling")(TYPES.files, undefined, {
    help: "A PNG, JPEG or WebP to show the model, and implies --chat. Repeat it for several. With no --prompt, it asks for a caption",
    placeholder: "FILE",
  }),
  ...GENERATE_SCHEMA.shape,
});

export async function generateCommand(settings: Partial<z.output<typeof GENERATE_FLAGS>>): Promise<void> {
  const { model, adapter, otherBase, tokenizer, quantize, prompt = "", image: images, ...sampling } = settings;
  if (sampling.chat && !prompt && !images) throw new InputError("--chat needs a --prompt: the user's message.");
  const { stdout } = process;
  await withModel(loadModelOn, { model, adapter, otherBase, tokenizer, quantize }, async (loaded, signal) => {
    for await (const piece of loaded.generate(prompt, { ...sampling, images, signal })) {
      // A pipe or a file gets exactly the model's text. Once its reader has left, there is nobody to write for.
      if (await new Promise((written) => stdout.write(stdout.isTTY ? printable(piece) : piece, written))) return;
    }
    if (stdout.isTTY) stdout.write("\n");
    signal.throwIfAborted();
  });
}

export async function exportCommand(settings: Partial<z.output<typeof EXPORT_SCHEMA>>): Promise<void> {
  try {
    print(await exportOn(nodeHost(), settings, { signal: stopSignal(), onProgress: progressShower() }));
  } finally {
    showStatus("");
  }
}

export async function withModel<Model extends { dispose(): Promise<void> }>(
  load: (host: Host, options: LoadOptions) => Promise<Model>,
  names: Partial<LoadOptions>,
  use: (model: Model, signal: AbortSignal) => Promise<void>,
): Promise<void> {
  const signal = stopSignal();
  const options = { ...names, signal, onProgress: progressShower() } as LoadOptions;
  const loaded = await load(nodeHost(), options).finally(() => showStatus(""));
  try {
    await use(loaded, signal);
  } finally {
    showStatus("");
    await loaded.dispose();
  }
}
