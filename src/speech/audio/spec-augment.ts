// SpecAugment (Park et al., 2019): training masks random spans of time and bands of frequency, so that the model
// relies on none of them. Masks are drawn as NeMo draws them. A masked value is 0, the mean of normalised features.

import { hash32 } from "../../random.ts";
import type { Masking } from "../model/config.ts";

/** In place, on one utterance's [frames, mels]. The same key gives the same masks. */
export function specAugment(features: Float32Array, mels: number, masking: Masking, key: number): void {
  const frames = features.length / mels;
  const draw = (axis: number, mask: number, widest: number, length: number): [start: number, end: number] => {
    const uniform = (use: number): number => hash32(key, axis, mask, use) / 2 ** 32;
    const width = Math.min(length, Math.floor(uniform(0) * widest));
    const start = Math.floor(uniform(1) * (length - width));
    return [start, start + width];
  };
  const longest = masking.timeWidth < 1 ? masking.timeWidth * frames : masking.timeWidth;
  for (let mask = 0; mask < masking.timeMasks; mask++) {
    const [start, end] = draw(0, mask, longest, frames);
    features.fill(0, start * mels, end * mels);
  }
  for (let mask = 0; mask < masking.frequencyMasks; mask++) {
    const [start, end] = draw(1, mask, masking.frequencyWidth, mels);
    for (let row = 0; row < features.length; row += mels) features.fill(0, row + start, row + end);
  }
}
