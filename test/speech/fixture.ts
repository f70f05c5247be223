// Speech runs in memory, on generated clips.

import type { TrainOptions } from "../../src/runs/config/config.ts";
import { memoryHost } from "../runs/fixtures.ts";
import { spokenFiles } from "../support/audio.ts";

export const SPOKEN: TrainOptions = {
  task: "asr",
  model: "conformer-tiny",
  trainData: "manifest.jsonl",
  out: "run",
  logEvery: 1,
  tune: "off",
};

export function spokenHost(texts?: readonly string[]) {
  return memoryHost(Object.fromEntries(spokenFiles(texts)));
}

/** A manifest that gives the clips of `spokenHost` other texts. */
export function manifestOf(texts: readonly string[]): string {
  return texts.map((text, index) => `${JSON.stringify({ audio_filepath: `clips/${index}.wav`, text })}\n`).join("");
}
