// What the WAV and FLAC readers have in common: their interface, and the errors that they report.

import { InputError } from "../../errors.ts";

/** An opened audio file of one format. */
export interface AudioDecoder {
  readonly sampleRate: number;
  readonly channels: number;
  /** Samples per channel. */
  readonly length: number;
  /** Fills `samples` with the mean of the channels, from sample `start` on. The caller has checked the range. */
  decode(samples: Float32Array, start: number): Promise<void>;
}

/** Reads part of a header. A range past the end of the file is an InputError. */
export type HeaderReader = (offset: number, length: number) => Promise<Uint8Array>;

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
    `${name} is ${what}. Only plain WAV and FLAC are read. Convert it with: ffmpeg -i ${input} converted.flac`,
  );
}
