// `runner transcribe`: a line of text for each recording, in order.

import type { z } from "zod";
import { findFiles } from "../../src/data/index.ts";
import { InputError } from "../../src/errors.ts";
import type { Store } from "../../src/io/index.ts";
import { optionsOf, TYPES } from "../../src/runs/index.ts";
import { loadSpeechModelOn, openRecording, SPEECH_LOAD_SCHEMA, TRANSCRIBE_SCHEMA } from "../../src/speech/index.ts";
import { nodeHost } from "../host/host.ts";
import { withModel } from "./model-commands.ts";
import { print } from "./terminal.ts";

export const TRANSCRIBE_FLAGS = SPEECH_LOAD_SCHEMA.extend({
  ...TRANSCRIBE_SCHEMA.shape,
  audio: optionsOf("Data")(
    TYPES.files,
    undefined,
    "WAV, FLAC, MP3 or Ogg files, folders or globs. They may also be given without the flag",
  ),
});

export async function transcribeCommand({
  model,
  head,
  audio,
}: Partial<z.output<typeof TRANSCRIBE_FLAGS>>): Promise<void> {
  if (!audio) throw new InputError("There is nothing to transcribe. Give WAV, FLAC, MP3 or Ogg files.");
  const files = await recordingsIn(nodeHost().store, audio as string[]);
  await withModel(loadSpeechModelOn, { model }, async (loaded, signal) => {
    for (const file of files) print((await loaded.transcribe(file, { head, signal })).replace(/\s+/g, " "));
  });
}

/** Each is opened, since a slip in the last name should not cost the time for all before it. */
export async function recordingsIn(store: Store, paths: readonly string[]): Promise<string[]> {
  const files: string[][] = [];
  for (const path of paths) {
    if (/\.jsonl?$/i.test(path))
      throw new InputError(`${path} is no recording. To score a manifest's clips, use runner eval --task asr.`);
    const found = await findFiles(store, path, (file) => /\.(wav|flac|mp3|og[ga]|opus)$/i.test(file));
    if (found.length === 0) throw new InputError(`${path} has no WAV, FLAC, MP3 or Ogg file.`);
    for (const file of found) await openRecording(store, file);
    files.push(found);
  }
  return files.flat();
}
