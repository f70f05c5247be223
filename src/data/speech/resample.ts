// Changes the sample rate. An output sample is a weighted sum of the input around its instant, and the weights are a
// low-pass filter (a sinc in a Kaiser window) that keeps only what both rates can hold. Instants fall at a few places
// between two input samples, the phases, so each phase's weights are computed once.

import { type Audio, checkClipLength } from "../../formats/audio.ts";

/** As in soxr's "HQ", which librosa and so NeMo use: flat up to this share of the lower Nyquist frequency. */
const PASSBAND = 0.913;
/** From that frequency on, in decibels. */
const ATTENUATION = 120;
/** For each sample of the lower rate. An awkward ratio has more, and is interpolated between these. */
const MOST_PHASES = 1024;
const KEPT_FILTERS = 16;

interface Filter {
  readonly phases: number;
  /** A multiple of 4. */
  readonly taps: number;
  /** [phases + 1, taps] */
  readonly weights: Float64Array;
}

const filters = new Map<string, Filter>();

/** A stretch of a file at `sampleRate`. `start` and `count` are in the file's own samples. */
export async function loadSamples(
  audio: Audio,
  sampleRate: number,
  start = 0,
  count = audio.length - start,
): Promise<Float32Array> {
  checkClipLength(audio.name, resampledLength(count, audio.sampleRate, sampleRate));
  return resample(await audio.read(start, count), audio.sampleRate, sampleRate);
}

export function resampledLength(count: number, from: number, to: number): number {
  return Math.ceil((count * to) / from);
}

/** Both rates are whole numbers. Beyond its ends, the input counts as silence. */
export function resample(samples: Float32Array, from: number, to: number): Float32Array {
  if (from === to) return samples;
  const { phases, taps, weights } = filterFor(from, to);
  const padded = new Float32Array(samples.length + taps);
  padded.set(samples, taps / 2 - 1);
  const output = new Float32Array(resampledLength(samples.length, from, to));
  for (let i = 0; i < output.length; i++) {
    const before = Math.floor((i * from) / to);
    const place = ((i * from - before * to) * phases) / to;
    const phase = Math.floor(place);
    let value = dot(padded, before, weights, phase * taps, taps);
    if (place > phase) value += (place - phase) * (dot(padded, before, weights, (phase + 1) * taps, taps) - value);
    output[i] = value;
  }
  return output;
}

/** Four sums, so that an addition need not wait for the one before. */
function dot(samples: Float32Array, start: number, weights: Float64Array, first: number, taps: number): number {
  let a = 0;
  let b = 0;
  let c = 0;
  let d = 0;
  for (let i = start | 0, k = first | 0, end = (first + taps) | 0; k < end; i += 4, k += 4) {
    a += samples[i] * weights[k];
    b += samples[i + 1] * weights[k + 1];
    c += samples[i + 2] * weights[k + 2];
    d += samples[i + 3] * weights[k + 3];
  }
  return a + b + c + d;
}

function filterFor(from: number, to: number): Filter {
  const key = `${from} ${to}`;
  const filter = filters.get(key) ?? designFilter(from, to);
  if (filters.size >= KEPT_FILTERS && !filters.has(key)) filters.clear();
  filters.set(key, filter);
  return filter;
}

function designFilter(from: number, to: number): Filter {
  const band = Math.min(1, to / from);
  const cutoff = (band * (1 + PASSBAND)) / 2;
  // Kaiser's formulas give the window's length and shape.
  const taps = 4 * Math.ceil((ATTENUATION - 7.95) / (2.285 * Math.PI * band * (1 - PASSBAND)) / 4);
  const shape = 0.1102 * (ATTENUATION - 8.7);
  const phases = Math.min(to / greatestDivisor(from, to), Math.ceil(MOST_PHASES * band));
  const peak = bessel(shape);
  const weights = new Float64Array((phases + 1) * taps).map((_, i) => {
    const distance = (i % taps) - (taps / 2 - 1) - Math.floor(i / taps) / phases;
    const window = bessel(shape * Math.sqrt(Math.max(0, 1 - ((2 * distance) / taps) ** 2))) / peak;
    return distance === 0 ? cutoff : (window * Math.sin(Math.PI * cutoff * distance)) / (Math.PI * distance);
  });
  return { phases, taps, weights };
}

/** The modified Bessel function of order 0, by its series. */
function bessel(x: number): number {
  let sum = 1;
  for (let k = 1, term = 1; term > 1e-12 * sum; k++) {
    term *= (x * x) / (4 * k * k);
    sum += term;
  }
  return sum;
}

function greatestDivisor(a: number, b: number): number {
  return b === 0 ? a : greatestDivisor(b, a % b);
}
