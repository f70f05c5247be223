// Sound in and out of the page. The browser decodes, records and plays. Here it is all mono, at the model's rate.

import { hash32 } from "../../../../src/random.ts";
import { type SpeechConfig, speechPreset } from "../../../../src/speech/index.ts";
import { formatBytes } from "../../ui/format.ts";

export const PRESET = "conformer-tiny";
export const { mel: MEL, stages: STAGES } = speechPreset(PRESET) as SpeechConfig;
export const [LEAST_SECONDS, MOST_SECONDS] = [0.2, 10];
/** A file is decoded whole before its length is known. This holds the longest clip in 32-bit stereo at 48 kHz. */
const MOST_BYTES = 4e6;
/** Of the loudest sample. */
const QUIET_SHARE = 0.05;
const HISS = 0.002;

/** Its errors follow the sound's name. With `truncate`, a long sound loses its end instead of being refused. */
export async function decode(file: Blob, truncate = false): Promise<Float32Array> {
  if (file.size > MOST_BYTES) {
    throw new Error(`is over ${formatBytes(MOST_BYTES)}. Cut it to ${MOST_SECONDS} seconds or less.`);
  }
  const context = new OfflineAudioContext(1, 1, MEL.sampleRate);
  const sound = await file
    .arrayBuffer()
    .then((bytes) => context.decodeAudioData(bytes))
    .catch((cause: unknown) => {
      throw new Error("has no sound that this browser can read. WAV, FLAC and MP3 files work.", { cause });
    });
  if (sound.duration < LEAST_SECONDS || (sound.duration > MOST_SECONDS && !truncate)) {
    throw new Error(`lasts ${sound.duration.toFixed(2)} s. A clip takes from ${LEAST_SECONDS} to ${MOST_SECONDS} s.`);
  }
  const channels = Array.from({ length: sound.numberOfChannels }, (_, channel) => sound.getChannelData(channel));
  return channels[0]
    .subarray(0, MOST_SECONDS * MEL.sampleRate)
    .map((_, at) => channels.reduce((sum, channel) => sum + (channel[at] || 0), 0) / channels.length);
}

/** Without the quiet at both ends, on which training would spend most of its time. A take that is all quiet stays. */
export function trimmed(samples: Float32Array): Float32Array {
  const peak = samples.reduce((most, sample) => Math.max(most, Math.abs(sample)), 0);
  const isLoud = (sample: number): boolean => Math.abs(sample) >= QUIET_SHARE * peak;
  const margin = LEAST_SECONDS * MEL.sampleRate;
  return samples.slice(Math.max(0, samples.findIndex(isLoud) - margin), samples.findLastIndex(isLoud) + margin);
}

/** Each band is scaled to the same deviation. In an empty one, a model would learn training's faint dither by heart. */
export function withHiss(samples: Float32Array): Float32Array {
  return samples.map((sample, at) => sample + HISS * (hash32(at) / 2 ** 31 - 1));
}

const WITHOUT = "You can still add sound files, or use the synthetic tunes.";
const REFUSALS: Record<string, string> = {
  NotAllowedError: "The microphone is not allowed here. To record, allow it in the browser's settings for this site.",
  NotFoundError: "No microphone was found.",
};

async function openMicrophone(): Promise<MediaStream> {
  if (!navigator.mediaDevices || !globalThis.MediaRecorder) throw new Error(`This page cannot record. ${WITHOUT}`);
  return navigator.mediaDevices.getUserMedia({ audio: true }).catch((cause: Error) => {
    const reason = REFUSALS[cause.name] ?? "The microphone did not open. Another program may be using it.";
    throw new Error(`${reason} ${WITHOUT}`, { cause });
  });
}

/** Records until `end`, or for as long as a clip may be. Nothing, if `end` came while the browser was still asking. */
export async function record(end: AbortSignal, onStart: () => void): Promise<Blob | undefined> {
  const stream = await openMicrophone();
  try {
    if (end.aborted) return undefined;
    const recorder = new MediaRecorder(stream);
    return await new Promise<Blob>((resolve) => {
      recorder.ondataavailable = ({ data }) => resolve(data);
      recorder.start();
      for (const signal of [end, AbortSignal.timeout(1000 * MOST_SECONDS)]) {
        signal.addEventListener("abort", () => recorder.stop());
      }
      onStart();
    });
  } finally {
    for (const track of stream.getTracks()) track.stop();
  }
}

/** Resolves when the sound is over, or stopped. */
export async function play(samples: Float32Array, signal: AbortSignal): Promise<void> {
  const context = new AudioContext();
  try {
    const buffer = context.createBuffer(1, samples.length, MEL.sampleRate);
    buffer.getChannelData(0).set(samples);
    const source = new AudioBufferSourceNode(context, { buffer });
    source.connect(context.destination);
    source.start();
    await new Promise((resolve) => {
      source.onended = resolve;
      signal.addEventListener("abort", resolve);
    });
  } finally {
    await context.close();
  }
}
