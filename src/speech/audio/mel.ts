// The model's input, a log-mel spectrogram: dither, pre-emphasis, a short-time Fourier transform (STFT), a mel
// filterbank over the power spectrum, and the logarithm. Each mel bin is then normalised over the utterance.
// The results match NeMo's AudioToMelSpectrogramPreprocessor.

import { fft } from "fourier-transform";
import { hash32, mix } from "../../random.ts";
import type { MelConfig } from "../model/config.ts";

/** Keeps the logarithm of silence finite. */
const POWER_FLOOR = 2 ** -24;
const DEVIATION_FLOOR = 1e-5;

/** One triangular mel filter: its weights for the FFT bins from `first` on. */
interface MelFilter {
  readonly first: number;
  readonly weights: Float64Array;
}

const tables = new WeakMap<MelConfig, { window: Float64Array; bands: MelFilter[] }>();

export function frameCount(samples: number, mel: MelConfig): number {
  return Math.floor(samples / mel.hop);
}

/** [frameCount, mels]. Training gives a key, which seeds the dither. `fftSize` is a power of two. */
export function logMel(samples: Float32Array, mel: MelConfig, ditherKey?: number): Float32Array {
  const { hop, fftSize, mels } = mel;
  const { window, bands } = tables.get(mel) ?? { window: hannWindow(mel.window), bands: melBands(mel) };
  tables.set(mel, { window, bands });

  const signal = preemphasise(samples, mel, ditherKey);
  const features = new Float32Array(frameCount(samples.length, mel) * mels);
  const frame = new Float64Array(fftSize);
  const power = new Float64Array(fftSize / 2 + 1);
  // As in torch.stft, a window that is shorter than the FFT is centred in it.
  const margin = Math.floor((fftSize - window.length) / 2);
  for (let row = 0, start = margin; row < features.length; row += mels, start += hop) {
    for (let i = 0; i < window.length; i++) frame[i] = signal[start + i] * window[i];
    const [real, imaginary] = fft(frame);
    for (let i = 0; i < power.length; i++) power[i] = real[i] * real[i] + imaginary[i] * imaginary[i];
    for (let band = 0; band < mels; band++) {
      const { first, weights } = bands[band];
      let sum = POWER_FLOOR;
      for (let i = 0; i < weights.length; i++) sum += weights[i] * power[first + i];
      features[row + band] = Math.log(sum);
    }
  }
  normalise(features, mels);
  return features;
}

/** Pre-emphasis, x[i] - a * x[i - 1], boosts high frequencies. Zero padding at both ends centres the frames. */
function preemphasise(samples: Float32Array, { fftSize, preemphasis, dither }: MelConfig, key?: number): Float32Array {
  const padded = new Float32Array(samples.length + fftSize);
  const signal = padded.subarray(fftSize / 2, fftSize / 2 + samples.length);
  signal.set(samples);
  if (key !== undefined && dither > 0) addDither(signal, dither, key);
  for (let i = signal.length - 1; i > 0; i--) signal[i] -= preemphasis * signal[i - 1];
  return padded;
}

/** The noise is the sum of a hash's four bytes, which is close enough to Gaussian for dither. */
function addDither(signal: Float32Array, deviation: number, key: number): void {
  const seed = hash32(key) | 0;
  const scale = deviation / Math.sqrt((4 * (256 ** 2 - 1)) / 12);
  for (let i = 0; i < signal.length; i++) {
    const bits = mix(seed ^ Math.imul(i, 0x9e3779b9));
    signal[i] += scale * ((bits & 255) + ((bits >> 8) & 255) + ((bits >> 16) & 255) + (bits >>> 24) - 510);
  }
}

/** NeMo's "per_feature": zero mean and unit variance in each mel bin. A constant bin becomes 0. */
function normalise(features: Float32Array, mels: number): void {
  const frames = features.length / mels;
  const [sums, squares] = [new Float64Array(mels), new Float64Array(mels)];
  for (let row = 0; row < features.length; row += mels)
    for (let band = 0; band < mels; band++) sums[band] += features[row + band];
  const means = sums.map((sum) => sum / frames);
  for (let row = 0; row < features.length; row += mels)
    for (let band = 0; band < mels; band++) squares[band] += (features[row + band] - means[band]) ** 2;
  const scales = squares.map((sum) => 1 / (Math.sqrt(sum / Math.max(1, frames - 1)) + DEVIATION_FLOOR));
  for (let row = 0; row < features.length; row += mels)
    for (let band = 0; band < mels; band++) features[row + band] = (features[row + band] - means[band]) * scales[band];
}

/** Symmetric: both ends are 0. */
export function hannWindow(length: number): Float64Array {
  return Float64Array.from({ length }, (_, i) => (length > 1 ? Math.sin((Math.PI * i) / (length - 1)) ** 2 : 1));
}

/** librosa's mel filterbank: triangles of area 1, evenly spaced in mels up to the Nyquist frequency. */
export function melBands({ sampleRate, fftSize, mels }: MelConfig): MelFilter[] {
  // Slaney's scale is linear up to 1 kHz, which is 15 mels, and logarithmic from there.
  const step = Math.log(6.4) / 27;
  const toMels = (hertz: number): number => (hertz < 1000 ? hertz * 0.015 : 15 + Math.log(hertz / 1000) / step);
  const toHertz = (pitch: number): number => (pitch < 15 ? pitch / 0.015 : 1000 * Math.exp((pitch - 15) * step));
  const spacing = sampleRate / fftSize;
  return Array.from({ length: mels }, (_, band) => {
    const [low, peak, high] = [0, 1, 2].map((i) => toHertz((toMels(sampleRate / 2) * (band + i)) / (mels + 1)));
    const first = Math.ceil(low / spacing);
    const weights = Float64Array.from({ length: Math.floor(high / spacing) + 1 - first }, (_, i) => {
      const hertz = (first + i) * spacing;
      return (Math.min((hertz - low) / (peak - low), (high - hertz) / (high - peak)) * 2) / (high - low);
    });
    return { first, weights };
  });
}
