// What the readers of sound files share.

import { InputError } from "../../errors.ts";
import { MAX_AUDIO_BLOCKS } from "../../limits.ts";

export interface Audio {
  readonly name: string;
  readonly sampleRate: number;
  readonly channels: number;
  /** Samples in each channel. */
  readonly length: number;
  /** The mean of the channels, where full scale is 1. Default: from the start, and to the end. */
  read(start?: number, count?: number): Promise<Float32Array>;
}

/** An opened file of one format. */
export interface Sound extends Pick<Audio, "sampleRate" | "channels" | "length"> {
  /** Writes the channels' mean, from the sample `start` on. The range is already checked. */
  fill(samples: Float32Array, start: number): Promise<void>;
}

/** Reads a header. A range past the end of the file is an InputError. */
export type HeaderReader = (offset: number, length: number) => Promise<Uint8Array>;

export function damaged(name: string, why: string): InputError {
  return new InputError(`${name} is damaged: ${why}. Copy or record it again.`);
}

export function cutShort(name: string, why: string): InputError {
  return new InputError(`${name} is cut short: ${why}. Copy or download it again.`);
}

export function unsupported(name: string, what: string): InputError {
  // A name that a shell would take apart is not put into a command.
  const input = /^[\w/.][\w/.+-]*$/.test(name) ? name : "FILE";
  return new InputError(
    `${name} is ${what}. Only plain WAV and FLAC are read. Convert it with: ffmpeg -i ${input} converted.flac`,
  );
}

export function checkBlockCount(name: string, count: number): void {
  if (count > MAX_AUDIO_BLOCKS) throw damaged(name, `its header has over ${MAX_AUDIO_BLOCKS} blocks`);
}
