// Attention's memory grows with the square of the input's length, so a long recording is transcribed in segments.
// Each segment ends at the quietest moment near its limit, which is seldom inside a word.

import type { Audio } from "./audio.ts";
import { loadSamples } from "./resample.ts";

/** In seconds: the longest segment, the span at its end that is searched for a pause, and the length of a pause. */
const [LONGEST, SEARCHED, PAUSE] = [40, 15, 0.2];

/** The recording's samples at `sampleRate`, segment by segment. */
export async function* segmentsOf(audio: Audio, sampleRate: number): AsyncGenerator<Float32Array> {
  const [longest, searched, pause] = [LONGEST, SEARCHED, PAUSE].map((time) => Math.ceil(time * audio.sampleRate));
  for (let start = 0; start < audio.length; ) {
    let end = audio.length;
    if (end - start > longest) {
      const from = start + longest - searched;
      end = from + quietest(await audio.read(from, searched), pause);
    }
    yield await loadSamples(audio, sampleRate, start, end - start);
    start = end;
  }
}

/** The middle of the window of `length` samples that has the least energy. */
function quietest(samples: Float32Array, length: number): number {
  let [energy, least, end] = [0, Infinity, 0];
  for (let i = 0; i < samples.length; i++) {
    energy += samples[i] ** 2 - (i >= length ? samples[i - length] ** 2 : 0);
    if (i >= length - 1 && energy < least) [least, end] = [energy, i + 1];
  }
  return end - Math.floor(length / 2);
}
