// Resampling, in two stages as in soxr. First a sharp low-pass filter keeps only the frequencies that both rates can
// hold. It has hundreds of taps, so it is applied by FFT convolution. The result is smooth enough for a short polyphase
// filter to interpolate. A phase is an output's position between two input samples, and each has precomputed taps.

import { fft, ifft } from "fourier-transform";
import { type Audio, checkClipLength } from "./audio.ts";

/** As in soxr's "HQ", which librosa and so NeMo use: flat up to this share of the lower Nyquist frequency. */
const PASSBAND = 0.913;
/** Of the stopband, which starts at that Nyquist frequency. In decibels. */
const ATTENUATION = 120;
/** Of the second stage. It is enough for a signal that fills at most half of its band. */
const TAPS = 20;
/** A ratio that needs more phases, such as 44101 to 16000, interpolates between these. */
const MOST_PHASES = 1024;
const CACHED_FILTERS = 16;

interface Filters {
  /** 2 where the first stage doubles the rate, by a zero after each sample, to leave half of the band free. */
  readonly factor: number;
  /** How many samples the sharp filter reaches to each side. */
  readonly reach: number;
  readonly spectrum: readonly Float64Array[];
  readonly phases: number;
  /** [phases + 1, TAPS] */
  readonly weights: Float64Array;
}

const cache = new Map<string, Filters>();

/** A segment of a file at `sampleRate`. `start` and `count` are in the file's own samples. */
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

/** Both rates are whole numbers. Beyond its ends, the input is padded with zeros. */
export function resample(samples: Float32Array, from: number, to: number): Float32Array {
  if (from === to) return samples;
  const filters = filtersFor(from, to);
  const { phases, weights } = filters;
  const [smooth, rate] = [lowPass(samples, filters), from * filters.factor];
  const output = new Float32Array(resampledLength(samples.length, from, to));
  for (let i = 0; i < output.length; i++) {
    const before = Math.floor((i * rate) / to);
    const place = ((i * rate - before * to) * phases) / to;
    const phase = Math.floor(place);
    let value = place === 0 ? smooth[before + TAPS / 2 - 1] : dot(smooth, before, weights, phase * TAPS);
    if (place > phase) value += (place - phase) * (dot(smooth, before, weights, (phase + 1) * TAPS) - value);
    output[i] = value;
  }
  return output;
}

/** FFT convolution by overlap-save. The result starts TAPS / 2 - 1 samples early, for the second stage. */
function lowPass(samples: Float32Array, { factor, reach, spectrum: [filterReal, filterImaginary] }: Filters) {
  const smooth = new Float32Array(samples.length * factor + TAPS);
  const block = new Float64Array(2 * (filterReal.length - 1));
  const [real, imaginary] = [new Float64Array(filterReal.length), new Float64Array(filterReal.length)];
  for (let done = 0; done < smooth.length; done += block.length - 2 * reach) {
    const first = done - (TAPS / 2 - 1) - reach;
    const end = Math.min(samples.length, (first + block.length) / factor);
    block.fill(0);
    for (let i = Math.max(0, Math.ceil(first / factor)); i < end; i++) block[i * factor - first] = samples[i];
    const [a, b] = fft(block);
    for (let i = 0; i < real.length; i++) {
      real[i] = a[i] * filterReal[i] - b[i] * filterImaginary[i];
      imaginary[i] = a[i] * filterImaginary[i] + b[i] * filterReal[i];
    }
    // The convolution is circular, so the block's first outputs are discarded.
    smooth.set(ifft(real, imaginary).subarray(2 * reach, 2 * reach + smooth.length - done), done);
  }
  return smooth;
}

function dot(samples: Float32Array, start: number, weights: Float64Array, first: number): number {
  let sum = 0;
  for (let i = 0; i < TAPS; i++) sum += samples[start + i] * weights[first + i];
  return sum;
}

function filtersFor(from: number, to: number): Filters {
  const key = `${from} ${to}`;
  const filters = cache.get(key) ?? design(from, to);
  if (cache.size >= CACHED_FILTERS && !cache.has(key)) cache.clear();
  cache.set(key, filters);
  return filters;
}

function design(from: number, to: number): Filters {
  const factor = from < 2 * to ? 2 : 1;
  const band = Math.min(from, to) / (from * factor);
  // Kaiser's formula for the length.
  const reach = Math.ceil((ATTENUATION - 7.95) / (2.285 * Math.PI * band * (1 - PASSBAND)) / 2);
  const sharp = new Float64Array(2 ** Math.ceil(Math.log2(8 * reach)));
  for (let i = 0; i <= 2 * reach; i++) sharp[i] = factor * windowedSinc(i - reach, (band * (1 + PASSBAND)) / 2, reach);

  const phases = Math.min(to / gcd(from * factor, to), MOST_PHASES);
  const weights = new Float64Array((phases + 1) * TAPS).map((_, i) =>
    windowedSinc((i % TAPS) - (TAPS / 2 - 1) - Math.floor(i / TAPS) / phases, 1, TAPS / 2),
  );
  return { factor, reach, spectrum: fft(sharp).map((part) => part.slice()), phases, weights };
}

/** A low-pass filter's weight, in a Kaiser window. `cutoff` is a share of the Nyquist frequency. */
function windowedSinc(distance: number, cutoff: number, reach: number): number {
  if (distance === 0) return cutoff;
  const shape = 0.1102 * (ATTENUATION - 8.7);
  const window = bessel(shape * Math.sqrt(Math.max(0, 1 - (distance / reach) ** 2))) / bessel(shape);
  return (window * Math.sin(Math.PI * cutoff * distance)) / (Math.PI * distance);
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

function gcd(a: number, b: number): number {
  return b === 0 ? a : gcd(b, a % b);
}
