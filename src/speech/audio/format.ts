// The errors that the readers of audio files report.

import { InputError } from "../../errors.ts";
import type { ByteSource } from "../../io/store.ts";
import { checkWebAssembly } from "../../io/web-assembly.ts";
import type { AudioSource } from "../../lazy/audio/shared.ts";

export function audioSource(source: ByteSource): AudioSource {
  const { name, size } = source;
  return {
    size,
    read: (offset, length) => source.read(offset, length),
    damaged: (why) => damaged(name, why),
    truncated: (why) => truncated(name, why),
    unsupported: (what) => unsupported(name, what),
    checkWebAssembly: () => checkWebAssembly(name),
  };
}

export function damaged(name: string, why: string): InputError {
  return new InputError(`${name} is damaged: ${why}. Copy or record it again.`);
}

export function truncated(name: string, why: string): InputError {
  return new InputError(`${name} is cut short: ${why}. Copy or download it again.`);
}

export function unsupported(name: string, what: string): InputError {
  // The command is meant to be pasted, so it leaves out a name that a shell would interpret.
  const input = /^[\w/.][\w/.+-]*$/.test(name) ? name : "FILE";
  return new InputError(
    `${name} is ${what}. Only WAV, FLAC, MP3, Vorbis and Opus are read. Convert it with: ffmpeg -i ${input} converted.flac`,
  );
}
