// MP3, decoded by minimp3. Most encoders make the first frame a Xing header, which counts the frames and says how many
// samples were added at each end. Those are trimmed as libsndfile trims them (gapless decoding).
// libsndfile's own decoder, mpg123, is under the LGPL.

import { type Minimp3, wasm } from "../../generated/decoders/minimp3.js";
import { MAX_FRAME_BYTES, type Mp3Frame, type Mp3Header, mp3Frames, readMp3Header } from "./mp3-frames.ts";
import { type AudioDecoder, type AudioSource, type HeaderReader, magicAt, place, viewOf } from "./shared.ts";

/** The samples by which any decoder's filter bank lags. */
const DECODER_DELAY = 529;
/** A frame's data may start in those before it (the bit reservoir), which at the lowest bitrate is this many. */
const PRE_ROLL_FRAMES = 88;
/** Every so many frames, the offset is kept, so that segments of a long recording do not each walk from its start. */
const INDEX_STEP = 64;
/** minimp3 reports no failure, but then leaves its output as it was. */
const UNWRITTEN = 0x55;

interface Xing {
  readonly frames?: number;
  readonly bytes?: number;
  /** In samples. */
  readonly delay: number;
  readonly padding: number;
}

interface Mp3File extends Mp3Header {
  readonly source: AudioSource;
  /** The offset of every INDEX_STEP-th frame, as far as the file has been walked. */
  readonly index: number[];
  /** Decoded samples before the recording starts. */
  readonly skip: number;
}

/** `start` is the first frame. */
export async function openMp3(source: AudioSource, header: HeaderReader, start: number): Promise<AudioDecoder> {
  const first = readMp3Header(await header(start, 4));
  if (!first) throw source.unsupported("MP2, or an MP3 with a free-format or damaged header");
  const xing = readXing(first, await header(start, first.size));
  const skip = xing?.frames ? xing.delay + DECODER_DELAY : 0;
  const file: Mp3File = { ...first, source, index: [start + (xing ? first.size : 0)], skip };

  // The header is believed if it describes the file to its end, or to an ID3v1 tag there.
  const stated = xing?.frames ?? 0;
  let frames = stated;
  if (!stated || ![0, 128].includes(source.size - start - (xing?.bytes ?? Number.NaN))) {
    frames = 0;
    for await (const _ of mp3Frames(source, file.index[0], file.sampleRate)) frames++;
  }
  // Some encoders count the header's own frame.
  if (frames < stated - 1) throw source.truncated(`it should hold ${stated} frames, and has ${frames}`);
  if (frames * file.samples > source.size * 48) throw source.damaged(`it is too small for its ${frames} frames`);
  const padding = xing && frames === stated ? Math.max(0, xing.padding - DECODER_DELAY) : 0;
  const length = Math.max(0, frames * file.samples - skip - padding);
  return { sampleRate: file.sampleRate, channels: file.channels, length, decode: decode.bind(null, file) };
}

/** It follows the frame's side information. LAME's extension, which ffmpeg also writes, follows its optional fields. */
function readXing({ samples, channels }: Mp3Header, frame: Uint8Array): Xing | undefined {
  let at = 4 + (samples === 1152 ? [17, 32] : [9, 17])[channels - 1];
  if (!/^(Xing|Info)/.test(magicAt(frame, at)) || frame.length < at + 16) return undefined;
  const view = viewOf(frame);
  const flags = view.getUint32(at + 4);
  const frames = flags & 1 ? view.getUint32(at + 8) : undefined;
  const bytes = flags & 2 ? view.getUint32(at + (flags & 1 ? 12 : 8)) : undefined;
  at += [4, 4, 100, 4].reduce((sum, size, bit) => sum + ((flags >> bit) & 1) * size, 8);
  const gaps = frame[at] && at + 24 <= frame.length ? view.getUint32(at + 20) : 0;
  return { frames, bytes, delay: (gaps >> 12) & 0xfff, padding: gaps & 0xfff };
}

async function decode(file: Mp3File, samples: Float32Array, start: number): Promise<void> {
  const { source, index, skip } = file;
  source.checkWebAssembly();
  const decodeFrame = await frameDecoder();
  const firstDecoded = Math.max(0, Math.floor((skip + start) / file.samples) - PRE_ROLL_FRAMES);
  const entry = Math.min(Math.floor(firstDecoded / INDEX_STEP), index.length - 1);
  let [number, hasDecoded] = [entry * INDEX_STEP, false];
  for await (const frame of mp3Frames(source, index[entry], file.sampleRate)) {
    if (number % INDEX_STEP === 0) index[number / INDEX_STEP] = frame.offset;
    const at = number * file.samples - skip - start;
    if (number++ < firstDecoded) continue;
    // The first frames of a segment, or of a file that was cut from another, lack their reservoir and are silent.
    const mean = decodeFrame(frame);
    if (!mean && (hasDecoded || number > firstDecoded + PRE_ROLL_FRAMES))
      throw source.damaged(`the frame at byte ${frame.offset} does not decode`);
    hasDecoded ||= mean !== undefined;
    if (mean) place(samples, mean, at);
    if (at + file.samples >= samples.length) return;
  }
  throw source.truncated(`it ends after ${number} frames`);
}

/** Takes frames in order, and gives the mean of each one's channels. */
async function frameDecoder(): Promise<(frame: Mp3Frame) => Float32Array | undefined> {
  const library = (await WebAssembly.instantiate(wasm)).instance.exports as unknown as Minimp3;
  library.decoder_init();
  // Room for any frame and its samples, so that the memory grows no more.
  library.decoder_set_mp3_data_size(8 * MAX_FRAME_BYTES);
  const memory = new Uint8Array(library.memory.buffer);
  return ({ bytes, samples, channels }) => {
    library.decoder_set_mp3_data_size(bytes.length);
    memory.set(bytes, library.decoder_mp3_data_offset());
    const output = memory.subarray(library.decoder_pcm_data_offset()).subarray(0, 2 * samples * channels);
    output.fill(UNWRITTEN);
    library.decoder_decode(-1);
    if (output.every((byte) => byte === UNWRITTEN)) return undefined;
    const [view, mean] = [viewOf(output), new Float32Array(samples)];
    for (let i = 0, at = 0; i < samples; i++) {
      for (let channel = 0; channel < channels; channel++, at += 2)
        mean[i] += view.getInt16(at, true) / 2 ** 15 / channels;
    }
    return mean;
  };
}
