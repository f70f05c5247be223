// From an audio file to masked features, each step against what NeMo uses for it.
// SHADERGRAD_TEST_DATA names a folder with real recordings in speech/librispeech.

import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { FileStore } from "../../server-runner/host/file-store.ts";
import { openAudio } from "../../src/speech/audio/audio.ts";
import { logMel } from "../../src/speech/audio/mel.ts";
import { resample } from "../../src/speech/audio/resample.ts";
import { specAugment } from "../../src/speech/audio/spec-augment.ts";
import { largestError, MEL, noise, speak } from "../support/audio.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { oracle } from "./oracle.ts";

const ask = oracle("mel_oracle.py");
const store = new FileStore();

test.each([
  ...["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ALAW", "ULAW"].map((type) => ["WAV", type, 2, null]),
  ["WAVEX", "PCM_24", 6, null],
  ["WAVEX", "FLOAT", 1, null],
  ["RF64", "PCM_16", 3, null],
  ...[0, 0.3, 0.6, 1].map((level) => ["FLAC", "PCM_16", 2, level]),
  ["FLAC", "PCM_S8", 1, 0.6],
  ["FLAC", "PCM_24", 2, 1],
  ["FLAC", "PCM_24", 8, 0.6],
])("%s in %s with %i channels (level %s) reads as in libsndfile", async (...format) => {
  const path = join(temporaryFolder(), "sound");
  const theirs = await ask<number[]>("write_sound", path, ...format);
  const audio = await openAudio(await store.open(path));
  expect(audio).toMatchObject({ sampleRate: 22050, channels: format[2], length: 40_001 });
  expect(largestError(await audio.read(), theirs)).toBeLessThan(6e-8);
  for (const start of [1, 4096, 13_000, 28_671, 39_001])
    expect(largestError(await audio.read(start, 1000), theirs.slice(start, start + 1000))).toBeLessThan(6e-8);
});

test.each([8000, 11025, 22050, 44100, 48000, 44101])("%i Hz is resampled as by librosa", async (rate) => {
  // The two filters fall off in slightly different curves, which only loud hiss near the Nyquist frequency shows.
  for (const [samples, tolerance] of [
    [speak("pâine", rate).subarray(7), 1e-4],
    [noise(5001), 5e-3],
  ] as const) {
    const [ours, theirs] = [resample(samples, rate, 16000), await ask<number[]>("resample", [...samples], rate, 16000)];
    expect(ours.length).toBe(theirs.length);
    // soxr rounds the length. librosa rounds it up, and fills a last sample that is missing with 0.
    const computed = Math.round((samples.length * 16000) / rate);
    expect(largestError(ours.subarray(0, computed), theirs.slice(0, computed))).toBeLessThan(tolerance);
  }
});

test.each([
  MEL,
  { ...MEL, mels: 128 },
  { ...MEL, window: 320, mels: 64 },
  { ...MEL, sampleRate: 8000, window: 201, hop: 81, fftSize: 256, mels: 40, preemphasis: 0 },
])("the features for %j are NeMo's and transformers'", async (mel) => {
  for (const samples of [speak("două", mel.sampleRate), noise(7 * mel.hop - 1), noise(7 * mel.hop)]) {
    for (const reference of ["nemo_features", "transformers_features"]) {
      const error = largestError(logMel(samples, mel), await ask<number[]>(reference, [...samples], mel));
      expect(error).toBeLessThan(1e-3);
    }
  }
});

test("a clip of one frame gives NeMo's zeros", async () => {
  expect([...logMel(noise(200), MEL)]).toEqual(await ask("nemo_features", [...noise(200)], MEL));
});

const real = join(process.env.SHADERGRAD_TEST_DATA ?? "", "speech/librispeech");

test.runIf(existsSync(real)).each(["61-70968-0000.flac", "mister_quilter.flac", "1995-1837-0001.wav"])(
  "%s gives libsndfile's samples and NeMo's features",
  async (name) => {
    const samples = await (await openAudio(await store.open(join(real, name)))).read();
    expect(largestError(samples, await ask<number[]>("read_sound", join(real, name)))).toBe(0);
    const error = largestError(logMel(samples, MEL), await ask<number[]>("nemo_features", [...samples], MEL));
    expect(error).toBeLessThan(1e-3);
  },
);

test.each([0.05, 12])("masks of time width %d hide each frame and band as often as NeMo's", async (timeWidth) => {
  const [frames, mels, clips] = [100, 40, 4000];
  const masking = { frequencyMasks: 2, frequencyWidth: 13, timeMasks: 10, timeWidth };
  const shares = new Float64Array(frames + mels);
  for (let key = 0; key < clips; key++) {
    const features = new Float32Array(frames * mels).fill(1);
    specAugment(features, mels, masking, key);
    const shown = new Uint8Array(frames + mels);
    for (let i = 0; i < features.length; i++)
      if (features[i]) shown[Math.floor(i / mels)] = shown[frames + (i % mels)] = 1;
    for (let i = 0; i < shown.length; i++) shares[i] += (1 - shown[i]) / clips;
  }
  const theirs = await ask<number[]>("nemo_masked", frames, mels, masking, clips);
  // Four standard deviations of the difference of two such shares.
  expect(largestError(shares, theirs)).toBeLessThan(0.045);
  expect(Math.abs(theirs.reduce((sum, share, i) => sum + share - shares[i], 0) / shares.length)).toBeLessThan(0.005);
});
