import { heatmap } from "lesson";
import { logMel } from "shadergrad/internal";

// Each column looks at 400 samples, and starts 160 after the one before.
const framing = { sampleRate: 16_000, window: 400, hop: 160, fftSize: 512 };
const mel = { ...framing, mels: 20, preemphasis: 0.97 };

const samples = new Float32Array(0.4 * mel.sampleRate);
let angle = 0;
for (let i = 0; i < samples.length; i++) {
  const hertz = 200 + (7000 * i) / samples.length;
  angle += (2 * Math.PI * hertz) / mel.sampleRate;
  samples[i] = Math.sin(angle);
}

// [columns, mels]. Each band is scaled to a mean of 0 and a deviation of 1.
const features = logMel(samples, mel);
const columns = [...Array(features.length / mel.mels).keys()];
const bands = [...Array(mel.mels).keys()].reverse();
console.log(`${samples.length} samples became ${columns.length} columns.`);

const picture = bands.flatMap((band) =>
  columns.map((t) => features[t * mel.mels + band]),
);
heatmap("Bands, from high to low, over time", picture, bands, columns);
