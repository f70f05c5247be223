// The losses of speech in float64. Each is given twice: as a sum over every path, which is its definition and serves
// only tiny cases, and as a recursion.

import { tensor } from "../../src/autograd/create.ts";
import type { Device } from "../../src/gpu/device.ts";
import { type Array64, tabulate } from "./reference.ts";

export interface Clip {
  readonly frames: number;
  readonly labels: readonly number[];
  readonly plain?: boolean;
}

export const mostLabels = (clips: readonly Clip[]) => Math.max(1, ...clips.map(({ labels }) => labels.length));

export function labelsOf(device: Device, clips: readonly Clip[], padding = 0) {
  const most = mostLabels(clips);
  const targets = clips.flatMap(({ labels }) => [...labels, ...Array(most - labels.length).fill(padding)]);
  const ids = (values: number[], shape?: number[]) => tensor(device, Uint32Array.from(values), shape);
  return {
    targets: ids(targets, [clips.length, most]),
    frames: ids(clips.map(({ frames }) => frames)),
    lengths: ids(clips.map(({ labels }) => labels.length)),
    plain: ids(clips.map(({ plain }) => Number(plain ?? 0))),
  };
}

function logSum(terms: readonly number[]): number {
  const high = terms.reduce((a, b) => Math.max(a, b), -Infinity);
  return high === -Infinity ? high : high + Math.log(terms.reduce((sum, x) => sum + Math.exp(x - high), 0));
}

function logSoftmax(logits: readonly number[]): number[] {
  const total = logSum(logits);
  return logits.map((x) => x - total);
}

const range = (length: number) => [...Array(length).keys()];

function rowOf({ shape, data }: Array64, clip: number, row: number): number[] {
  const start = (clip * shape[1] + row) * shape[2];
  return [...data.subarray(start, start + shape[2])];
}

function losses(clips: readonly Clip[], logProbOf: (clip: Clip, index: number) => number): Array64 {
  return tabulate([clips.length], ([index]) => {
    const logProb = logProbOf(clips[index], index);
    return logProb === -Infinity ? 0 : -logProb;
  });
}

/** Spells out every sequence of ids, and keeps those that leave the labels once repeats and blanks are dropped. */
export function ctcByPaths(logits: Array64, clips: readonly Clip[]): Array64 {
  const classes = logits.shape[2];
  return losses(clips, ({ frames, labels }, clip) => {
    const logProbs = range(frames).map((t) => logSoftmax(rowOf(logits, clip, t)));
    const paths = range(classes ** frames).map((n) => range(frames).map((t) => Math.floor(n / classes ** t) % classes));
    const fitting = paths.filter(
      (path) => `${path.filter((id, t) => id !== path[t - 1] && id < classes - 1)}` === `${labels}`,
    );
    return logSum(fitting.map((path) => path.reduce((sum, id, t) => sum + logProbs[t][id], 0)));
  });
}

export function ctc(logits: Array64, clips: readonly Clip[]): Array64 {
  const blank = logits.shape[2] - 1;
  return losses(clips, ({ frames, labels }, clip) => {
    const ids = [blank, ...labels.flatMap((id) => [id, blank])];
    let sums = ids.map((_, s) => (s === 0 ? 0 : -Infinity));
    for (const t of range(frames)) {
      const logProbs = logSoftmax(rowOf(logits, clip, t));
      sums = ids.map((id, s) => logSum(sums.slice(Math.max(0, s - (id === ids[s - 2] ? 1 : 2)), s + 1)) + logProbs[id]);
    }
    return logSum(sums.slice(-2));
  });
}

export interface Transducer {
  readonly durations: readonly number[];
  readonly sigma: number;
}

/** `inputs` are what is heard and predicted, and the head's weight and bias. */
function movesOf(inputs: Array64[], index: number, { labels, plain }: Clip, { durations, sigma }: Transducer) {
  const [heard, predicted, weight, bias] = inputs;
  const blank = bias.data.length - durations.length - 1;
  return (t: number, u: number) => {
    const [a, b] = [rowOf(heard, index, t), rowOf(predicted, index, u)];
    const hidden = a.map((x, i) => Math.max(0, x + b[i]));
    const logits = [...bias.data].map((start, id) =>
      hidden.reduce((sum, x, i) => sum + x * weight.data[id * a.length + i], start),
    );
    const [ofToken, ofDuration] = [logits.slice(0, blank + 1), logits.slice(blank + 1)].map(logSoftmax);
    return [blank, ...labels.slice(u, u + 1)].flatMap((id) => {
      if (plain) return [{ id, isBlank: id === blank, span: id === blank ? 1 : 0, logProb: ofToken[id] }];
      const all = durations.map((span, k) => ({
        id,
        isBlank: id === blank,
        span,
        logProb: ofToken[id] - sigma + ofDuration[k],
      }));
      return all.filter(({ isBlank, span }) => !isBlank || span > 0);
    });
  };
}

/** Walks every path to its end. */
export function tdtByPaths(inputs: Array64[], clips: readonly Clip[], transducer: Transducer): Array64 {
  return losses(clips, (clip, index) => {
    const moves = movesOf(inputs, index, clip, transducer);
    const paths: number[] = [];
    function walk(t: number, u: number, sofar: number): void {
      for (const { isBlank, span, logProb } of moves(t, u)) {
        if (t + span < clip.frames) walk(t + span, isBlank ? u : u + 1, sofar + logProb);
        else if (isBlank && t + span === clip.frames && u === clip.labels.length) paths.push(sofar + logProb);
      }
    }
    if (clip.frames > 0) walk(0, 0, 0);
    return logSum(paths);
  });
}

export function tdt(inputs: Array64[], clips: readonly Clip[], transducer: Transducer): Array64 {
  return losses(clips, (clip, index) => {
    const moves = movesOf(inputs, index, clip, transducer);
    const positions = range(clip.labels.length + 1);
    const sums = range(clip.frames + 1).map((t) => positions.map((u) => (t + u === 0 ? 0 : -Infinity)));
    for (const t of range(clip.frames)) {
      for (const u of positions) {
        for (const { isBlank, span, logProb } of moves(t, u)) {
          const [row, next] = [sums[t + span], isBlank ? u : u + 1];
          if (t + span < clip.frames + Number(isBlank)) row[next] = logSum([row[next], sums[t][u] + logProb]);
        }
      }
    }
    return sums[clip.frames][clip.labels.length];
  });
}
