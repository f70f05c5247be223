// The form's values, and the run that they describe. Names, help, defaults and checks are the config schema's.

import { InputError, type TrainOptions } from "../../src/browser/index.ts";
import { DEMO, describeOptions, flagOf, givenOptions, RUN_SCHEMA, snakeCase } from "../../src/internal.ts";
import { messageOf } from "./format.ts";

const KEYS = ["model", "maxSteps", "lr", "batchSize", "seqLen", "seed"] as const;
export type FieldKey = (typeof KEYS)[number];

/** Of the user's own text, a tenth is held out for validation, but no more than this. */
const MOST_HELD_OUT_BYTES = 12_000;

export const FIELDS = Object.fromEntries(
  describeOptions(RUN_SCHEMA).map((info) => {
    // An abbreviation such as "lr" is spelt out by its alias.
    const words = (info.key.length <= 2 ? info.aliases[0] : snakeCase(info.key)).replaceAll("_", " ");
    return [info.key, { ...info, label: words[0].toUpperCase() + words.slice(1) }];
  }),
);

/** The library's messages name settings by their flags, and the page by their labels. */
export function withLabels(message: string): string {
  return KEYS.reduce((text, key) => text.replaceAll(flagOf(key), FIELDS[key].label), message);
}

export class Settings {
  values = $state(
    Object.fromEntries(KEYS.map((key) => [key, String(DEMO[key] ?? FIELDS[key].default)])) as Record<FieldKey, string>,
  );
  source = $state<"built-in" | "pasted" | "files">("built-in");
  pasted = $state("");
  files = $state.raw<File[]>([]);

  problemWith(key: FieldKey): string | undefined {
    try {
      givenOptions(RUN_SCHEMA, { [key]: this.values[key] });
      return undefined;
    } catch (error) {
      return withLabels(messageOf(error));
    }
  }

  /** Throws an InputError if the form is wrong. */
  toOptions(): TrainOptions {
    const given = givenOptions(RUN_SCHEMA, this.values);
    const perRun = (times: number, least: number): number => Math.max(least, Math.ceil((given.maxSteps ?? 0) / times));
    const reports = { logEvery: perRun(600, 1), evalEvery: perRun(12, 10), sampleEvery: perRun(12, 10) };
    return { ...DEMO, ...given, ...reports, ...this.#ownData() };
  }

  #ownData(): TrainOptions {
    if (this.source === "built-in") return {};
    if (this.source === "pasted" && !this.pasted.trim()) throw new InputError("Paste some text to train on.");
    const files = this.source === "pasted" ? [new File([this.pasted], "Pasted text.txt")] : this.files;
    if (files.length === 0) throw new InputError("Choose a file to train on.");
    const bytes = files.reduce((sum, file) => sum + file.size, 0);
    return { trainData: files, valSplit: Math.min(0.1, MOST_HELD_OUT_BYTES / bytes), samplePrompt: "" };
  }
}
