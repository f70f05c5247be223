// Synthetic clips, for a visitor without a microphone. Each word is a note of the scale, so a sentence is a tune.

const HERTZ: Record<string, number> = { do: 262, re: 294, mi: 330, so: 392, la: 440 };
const [NOTE_SECONDS, REST_SECONDS] = [0.24, 0.08];
const OVERTONES = 12;

export const TUNES = ["do re mi", "mi re do", "so so la", "la mi so", "re la do"];
/** It comes without its text, so it is never trained on. */
export const UNSEEN_TUNE = "do mi so";

export function sing(tune: string, sampleRate: number): Float32Array {
  const notes = tune.split(" ");
  const [length, rest] = [NOTE_SECONDS, REST_SECONDS].map((seconds) => Math.round(seconds * sampleRate));
  const samples = new Float32Array(notes.length * (length + rest));
  for (const [place, note] of notes.entries()) {
    const start = rest / 2 + place * (length + rest);
    for (let at = 0; at < length; at++) {
      const [turn, loudness] = [(2 * Math.PI * HERTZ[note] * at) / sampleRate, Math.sin((Math.PI * at) / length)];
      for (let tone = 1; tone <= OVERTONES; tone++)
        samples[start + at] += (0.2 * loudness * Math.sin(tone * turn)) / tone ** 1.5;
    }
  }
  return samples;
}
