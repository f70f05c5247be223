// How fast each pair of a head's channels turns with position.

import type { RopeConfig } from "./config.ts";

export function ropeFrequencies({ theta, scaling }: RopeConfig, headWidth: number): Float32Array {
  return Float32Array.from({ length: headWidth / 2 }, (_, pair) => {
    const frequency = 1 / Math.fround(theta ** Math.fround((2 * pair) / headWidth));
    if (!scaling) return frequency;
    if (scaling.type === "linear") return frequency / scaling.factor;
    // Llama 3 slows the pairs that turn less than `low` times in its first context, and keeps those over `high`.
    const turns = (scaling.context * frequency) / (2 * Math.PI);
    const kept = Math.min(1, Math.max(0, (turns - scaling.low) / (scaling.high - scaling.low)));
    return frequency * (kept + (1 - kept) / scaling.factor);
  });
}
