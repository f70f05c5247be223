// Synthetic audio: tones, and a language whose characters are chords, which a tiny model can learn to transcribe.

import { joinPath, type Store } from "../../src/io/store.ts";
import { hash32 } from "../../src/random.ts";
import { writeWav } from "../../src/speech/audio/audio.ts";
import type { MelConfig } from "../../src/speech/model/config.ts";

/** Parakeet's features. */
export const MEL: MelConfig = {
  sampleRate: 16000,
  window: 400,
  hop: 160,
  fftSize: 512,
  mels: 80,
  preemphasis: 0.97,
  dither: 1e-5,
};

export const TEN_TEXTS = ["da", "nu", "una", "două", "șase", "țară", "în zi", "pâine", "da nu", "nu una"];

export function tone(hertz: number, seconds: number, sampleRate = 16000, level = 0.5): Float32Array {
  const length = Math.round(seconds * sampleRate);
  return Float32Array.from({ length }, (_, i) => level * Math.sin((2 * Math.PI * hertz * i) / sampleRate));
}

export function noise(length: number, seed = 0, level = 0.5): Float32Array {
  return Float32Array.from({ length }, (_, i) => level * (hash32(seed, i) / 2 ** 31 - 1));
}

/** Each character is two tones of its own for 0.16 s. A space is a pause, and so are both ends. `seed` seeds the noise. */
export function speak(text: string, sampleRate = 16000, seed = 0): Float32Array {
  const characters = [...` ${text} `];
  const each = Math.round(0.16 * sampleRate);
  const samples = noise(characters.length * each, seed, 0.003);
  for (const [place, character] of characters.entries()) {
    if (character === " ") continue;
    const code = character.codePointAt(0) ?? 0;
    for (const hertz of [250 + 110 * (code % 11), 1600 + 140 * (code % 13)]) {
      for (const [i, value] of tone(hertz, 0.16, sampleRate, 0.3).entries())
        samples[place * each + i] += value * Math.sin((Math.PI * i) / each);
    }
  }
  return samples;
}

/** By path: "manifest.jsonl", and a WAV in "clips/" for each text. */
export function spokenFiles(texts: readonly string[] = TEN_TEXTS, sampleRate = 16000): Map<string, Uint8Array> {
  const clips = texts.map((text, index) => ({
    text,
    path: `clips/${index}.wav`,
    samples: speak(text, sampleRate, index),
  }));
  const rows = clips.map(({ text, path, samples }) => ({
    audio_filepath: path,
    duration: samples.length / sampleRate,
    text,
  }));
  return new Map([
    ["manifest.jsonl", new TextEncoder().encode(rows.map((row) => `${JSON.stringify(row)}\n`).join(""))],
    ...clips.map(({ path, samples }) => [path, writeWav(samples, sampleRate)] as const),
  ]);
}

/** Writes `spokenFiles` into a folder, and gives the manifest's path. */
export async function writeSpoken(store: Store, folder: string, texts?: readonly string[], sampleRate?: number) {
  for (const [path, bytes] of spokenFiles(texts, sampleRate)) await store.write(joinPath(folder, path), bytes);
  return joinPath(folder, "manifest.jsonl");
}

/** NaN if a value is, and Infinity if the lengths differ. */
export function largestError(ours: ArrayLike<number>, theirs: ArrayLike<number>): number {
  let largest = ours.length === theirs.length ? 0 : Infinity;
  for (let i = 0; i < Math.min(ours.length, theirs.length); i++)
    largest = Math.max(largest, Math.abs(ours[i] - theirs[i]));
  return largest;
}
