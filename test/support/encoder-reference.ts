// A speech encoder's operations in float64, written as their definitions. Padding is never read, and comes out as zero.

import { type Array64, at, average, tabulate, total } from "./reference.ts";

const upTo = (count: number): number[] => [...Array(count).keys()];

export function depthwiseConvolution(
  x: Array64,
  weight: Array64,
  bias: Array64 | undefined,
  lengths: number[],
  { stride = 1, relu = false } = {},
): Array64 {
  const [channels, , size] = weight.shape;
  const padding = (size - 1) / 2;
  const after = (length: number): number => Math.floor((length + 2 * padding - size) / stride) + 1;
  const axes = x.shape.slice(1, -1);
  const taps =
    axes.length === 1 ? upTo(size).map((a) => [a]) : upTo(size).flatMap((a) => upTo(size).map((b) => [a, b]));
  return tabulate([x.shape[0], ...axes.map(after), channels], ([clip, ...rest]) => {
    const channel = rest[axes.length];
    if (rest[0] >= after(lengths[clip])) return 0;
    let sum = bias?.data[channel] ?? 0;
    for (const tap of taps) {
      const place = tap.map((offset, axis) => rest[axis] * stride + offset - padding);
      const inside = place.every((index, axis) => index >= 0 && index < (axis === 0 ? lengths[clip] : axes[axis]));
      if (inside) sum += at(weight, [channel, 0, ...tap]) * at(x, [clip, ...place, channel]);
    }
    return relu ? Math.max(sum, 0) : sum;
  });
}

/** [2, C]: the real frames' mean and variance. The variance divides by their count less `correction`. */
export function moments(x: Array64, lengths: number[], correction: number): Array64 {
  return tabulate([2, x.shape[2]], ([row, channel]) => {
    const values = lengths.flatMap((length, clip) => upTo(length).map((frame) => at(x, [clip, frame, channel])));
    if (values.length <= row * correction) return 0;
    const mean = average(values);
    return row === 0 ? mean : total(values.map((value) => (value - mean) ** 2)) / (values.length - correction);
  });
}

export function batchNorm(x: Array64, gain: Array64, bias: Array64, lengths: number[], running?: Array64): Array64 {
  const used = running ?? moments(x, lengths, 0);
  return tabulate(x.shape, ([clip, frame, channel]) => {
    if (frame >= lengths[clip]) return 0;
    const normed = (at(x, [clip, frame, channel]) - at(used, [0, channel])) / Math.sqrt(at(used, [1, channel]) + 1e-5);
    return normed * gain.data[channel] + bias.data[channel];
  });
}

export function relativeAttention(
  qkv: Array64,
  positions: Array64,
  u: Array64,
  v: Array64,
  lengths: number[],
): Array64 {
  const [[clips, frames], [heads, headWidth]] = [qkv.shape, u.shape];
  const width = heads * headWidth;
  const data = new Float64Array(clips * frames * width);
  for (const [clip, length] of lengths.entries()) {
    const part = (section: number, frame: number, channel: number): number =>
      qkv.data[((clip * frames + frame) * 3 + section) * width + channel];
    for (const head of upTo(heads)) {
      const channels = upTo(headWidth).map((channel) => head * headWidth + channel);
      for (const query of upTo(length)) {
        const weights = upTo(length).map((key) => {
          const row = frames - 1 - (query - key);
          const terms = channels.map((c) => {
            const q = part(0, query, c);
            return (q + u.data[c]) * part(1, key, c) + (q + v.data[c]) * positions.data[row * width + c];
          });
          return Math.exp(total(terms) / Math.sqrt(headWidth));
        });
        for (const c of channels) {
          const sum = total(weights.map((weight, key) => weight * part(2, key, c)));
          data[(clip * frames + query) * width + c] = sum / total(weights);
        }
      }
    }
  }
  return { shape: [clips, frames, width], data };
}
