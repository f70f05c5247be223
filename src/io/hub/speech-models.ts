// Tells a speech model from a language model, so that the error can name the right command.

import { InputError } from "../../errors.ts";

const SPEECH = /^(parakeet_\w+|conformer-[\w-]+|model_config\.yaml|.*\.nemo)$/i;

/** A speech model where a language model is wanted. Callers that take either kind catch this. */
export class SpeechModelError extends InputError {}

/** `signs` are what is known of a model: its name, its files' names or its model_type. */
export function refuseSpeech(model: string, signs: readonly unknown[]): void {
  if (signs.some((sign) => typeof sign === "string" && SPEECH.test(sign))) {
    throw new SpeechModelError(`${model} is a speech model. Use it with runner asr, transcribe or eval --task asr.`);
  }
}
