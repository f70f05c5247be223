// Resampling, log-mel features and SpecAugment. test/parity/mel.test.ts compares them with NeMo's.

import { expect, test } from "vitest";
import { frameCount, logMel } from "../../src/speech/audio/mel.ts";
import { resample } from "../../src/speech/audio/resample.ts";
import { specAugment } from "../../src/speech/audio/spec-augment.ts";
import { largestError, MEL, noise, speak, tone } from "../support/audio.ts";

const middle = (samples: Float32Array) => samples.subarray(1000, 3000);

test.each([8000, 11025, 15999, 22050, 44100, 44101, 48000, 192000])(
  "a tone at %i Hz is that tone at 16 kHz",
  (rate) => {
    for (const hertz of [100, 0.9 * Math.min(8000, rate / 2)]) {
      const resampled = resample(tone(hertz, 0.25, rate), rate, 16000);
      expect(largestError(middle(resampled), middle(tone(hertz, 0.25)))).toBeLessThan(3e-6);
    }
  },
);

test.each([22050, 44101, 48000])("what 16 kHz cannot hold of %i Hz is removed, not aliased", (rate) => {
  for (const hertz of [8010, 11000])
    expect(largestError(middle(resample(tone(hertz, 0.25, rate), rate, 16000)), new Float32Array(2000))).toBeLessThan(
      2e-6,
    );
});

test("a resampled length rounds up", () => {
  expect([0, 1, 441, 442].map((length) => resample(noise(length), 44100, 16000).length)).toEqual([0, 1, 160, 161]);
});

test("a second is 100 frames, and each band has mean 0 and deviation 1", () => {
  const features = logMel(noise(16159), MEL);
  expect([frameCount(16159, MEL), features.length]).toEqual([100, 100 * 80]);
  for (let band = 0; band < 80; band++) {
    const values = features.filter((_, i) => i % 80 === band);
    expect(values.reduce((sum, x) => sum + x) / 100).toBeCloseTo(0, 5);
    expect(values.reduce((sum, x) => sum + x * x, 0) / 99).toBeCloseTo(1, 3);
  }
});

test("a rising pitch moves to a higher band", () => {
  const features = logMel(Float32Array.of(...tone(1000, 0.2), ...tone(4000, 0.2)), MEL);
  // Those are 15 and 35.2 mels, and the bands' peaks are 0.559 apart.
  const at = (frame: number) => [26, 62].map((band) => Math.sign(features[frame * 80 + band]));
  expect([at(10), at(30)]).toEqual([
    [1, -1],
    [-1, 1],
  ]);
});

test("no frames, one frame and silence give zeros", () => {
  expect(logMel(noise(0), MEL, 1)).toHaveLength(0);
  expect(logMel(noise(159), MEL)).toHaveLength(0);
  expect(logMel(noise(160), MEL)).toEqual(new Float32Array(80));
  expect(logMel(new Float32Array(1600), MEL)).toEqual(new Float32Array(800));
});

test("dither follows its key, leaves the samples alone, and is as loud as the config says", () => {
  const samples = speak("da");
  expect(logMel(samples, MEL, 1)).toEqual(logMel(samples, MEL, 1));
  expect(logMel(samples, MEL, 1)).not.toEqual(logMel(samples, MEL, 2));
  expect(samples).toEqual(speak("da"));
  // Hiss of the same deviation in the second half doubles the power there.
  const halfHiss = new Float32Array(64000);
  const lift = (features: Float32Array) => features.subarray(features.length / 2).reduce((sum, x) => sum + x) / 16000;
  halfHiss.set(noise(32000, 1, 0.01 * Math.sqrt(3)), 32000);
  const stepped = noise(64000, 2, 0.01).map((x, i) => (i < 32000 ? x : x * Math.SQRT2));
  expect(lift(logMel(halfHiss, { ...MEL, dither: 0.01 }, 3))).toBeCloseTo(lift(logMel(stepped, MEL)), 1);
});

test.each([0, 1, 7, 200])("masks on %i frames cover whole frames and bands, within their widths", (frames) => {
  const masked = (key: number, frequencyMasks: number, timeMasks: number) => {
    const features = new Float32Array(frames * 10).fill(1);
    specAugment(features, 10, { frequencyMasks, frequencyWidth: 4, timeMasks, timeWidth: 0.05 }, key);
    return features;
  };
  const hidden = (features: Float32Array) => features.filter((x) => x === 0).length;
  const keys = Array.from({ length: 100 }, (_, key) => key);
  expect(new Set(keys.map((key) => hidden(masked(key, 1, 0))))).toEqual(new Set([0, 1, 2, 3].map((n) => n * frames)));
  expect(Math.max(...keys.map((key) => hidden(masked(key, 0, 1))))).toBe(frames === 200 ? 90 : 0);
  expect(masked(5, 2, 2)).toEqual(masked(5, 2, 0).map((x, i) => x * masked(5, 0, 2)[i]));
});
