// `runner generate`, `runner eval` and `runner export`: the commands that use a trained model.

import type { z } from "zod";
import { InputError } from "../../src/errors.ts";
import type { Host } from "../../src/host.ts";
import { EVALUATE_SCHEMA, LOAD_SCHEMA, type LoadOptions, loadModelOn } from "../../src/inference/index.ts";
import { type EXPORT_SCHEMA, exportOn, flagOf, GENERATE_SCHEMA, optionsOf, TYPES } from "../../src/runs/index.ts";
import { loadSpeechModelOn, SPEECH_EVALUATE_SCHEMA } from "../../src/speech/index.ts";
import { nodeHost } from "../host/host.ts";
import { stopSignal } from "../launch/signals.ts";
import { progressShower } from "../reporters/run-report.ts";
import { print, printable, showStatus, tell } from "./terminal.ts";
import { withFlags } from "./with-flags.ts";

export const GENERATE_FLAGS = LOAD_SCHEMA.extend({
  prompt: optionsOf("Sampling")(TYPES.text, "", "The text to continue, or the user's message. Default: none"),
  image: optionsOf("Sampling")(TYPES.files, undefined, {
    help: "A PNG, JPEG or WebP to show the model, and implies --chat. Repeat it for several. With no --prompt, it asks for a caption",
    placeholder: "FILE",
  }),
  ...GENERATE_SCHEMA.shape,
});

export const EVAL_FLAGS = LOAD_SCHEMA.extend({
  ...EVALUATE_SCHEMA.shape,
  task: optionsOf("Data")(
    TYPES.choice(["pretrain", "sft", "asr"]),
    "pretrain",
    "With sft, the data is prompts and answers, and the loss is on the answers only. With asr, it is manifests of clips",
  ),
  ...SPEECH_EVALUATE_SCHEMA.pick({ minDuration: true, maxDuration: true }).shape,
  valData: optionsOf("Data")(TYPES.files, undefined, {
    help: "Files, folders, globs, URLs or a Hub id: text, JSONL, token files or manifests. They may also be given without the flag",
    aliases: ["data", "val_manifest"],
  }),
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

export async function evalCommand(settings: Partial<z.output<typeof EVAL_FLAGS>>): Promise<void> {
  const { model, adapter, otherBase, tokenizer, quantize, task, ...data } = settings;
  if (!data.valData) throw new InputError("There is nothing to evaluate on. Give files, or --val-data.");
  const show = async (evaluating: Promise<Record<string, number>>): Promise<void> => {
    showStatus("Evaluating...");
    print(JSON.stringify(await evaluating));
  };
  const durations = ["minDuration", "maxDuration"];
  const used =
    task === "asr"
      ? ["model", "task", "valData", "datasetConfig", "datasetTestSplit", "columns", "batchSize", ...durations]
      : undefined;
  const idle = Object.keys(settings).find((key) => (used ? !used.includes(key) : durations.includes(key)));
  if (idle) throw new InputError(`${flagOf(idle)} ${used ? "does not apply to" : "needs"} --task asr.`);
  if (task === "asr")
    return withModel(loadSpeechModelOn, { model }, (loaded, signal) => show(loaded.evaluate({ ...data, signal })));
  const onNote = (message: string): void => tell(`Note: ${withFlags(message)}`);
  await withModel(loadModelOn, { model, adapter, otherBase, tokenizer, quantize, onNote }, (loaded, signal) =>
    show(loaded.evaluate({ ...data, task, signal })),
  );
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
