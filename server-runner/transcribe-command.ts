// `runner transcribe`: a line of text for each recording, in order.

import type { z } from "zod";
import {
  InputError,
  loadSpeechModelOn,
  openRecording,
  optionsOf,
  SPEECH_LOAD_SCHEMA,
  TRANSCRIBE_SCHEMA,
  TYPES,
} from "../src/internal.ts";
import { nodeHost } from "./host.ts";
import { withModel } from "./model-commands.ts";
import { print } from "./terminal.ts";

export const TRANSCRIBE_FLAGS = SPEECH_LOAD_SCHEMA.extend({
  ...TRANSCRIBE_SCHEMA.shape,
  audio: optionsOf("Data")(TYPES.files, undefined, "WAV or FLAC files. They may also be given without the flag"),
});

export async function transcribeCommand({
  model,
  head,
  audio,
}: Partial<z.output<typeof TRANSCRIBE_FLAGS>>): Promise<void> {
  if (!audio) throw new InputError("There is nothing to transcribe. Give WAV or FLAC files.");
  // A slip in the last name should not cost the time for all before it.
  const { store } = nodeHost();
  for (const file of audio) await openRecording(store, file);
  await withModel(loadSpeechModelOn, { model }, async (loaded, signal) => {
    for (const file of audio) print((await loaded.transcribe(file, { head, signal })).replace(/\s+/g, " "));
  });
}
