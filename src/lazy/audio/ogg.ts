// Ogg Vorbis and Ogg Opus. The last page's granule position gives the length, and a segment is found by binary search.

import { type Codec, type CodecLoaders, readCodec } from "./ogg-codecs.ts";
import { findPage, oggPages } from "./ogg-pages.ts";
import { type AudioDecoder, type AudioSource, place } from "./shared.ts";

/** A decoder's state depends on earlier packets, so a segment is decoded from this many seconds before it. */
const PRE_ROLL = 1;
/** The search stops at about a page. */
const SEEK_BYTES = 2 ** 12;
/** Some encoders round the last granule position up, by less than this many seconds. */
const ROUNDING = 0.02;
const SEVERAL_STREAMS = "an Ogg file of several streams";

interface Stream {
  readonly source: AudioSource;
  readonly codec: Codec;
  /** The offsets of the audio's pages. */
  readonly offset: number;
  readonly end: number;
}

interface OggFile extends Stream {
  /** The granule position at which decoding starts. It is above 0 in a file that was cut from a longer stream. */
  readonly origin: number;
  readonly length: number;
}

export async function openOgg(source: AudioSource, loaders: CodecLoaders): Promise<AudioDecoder> {
  const { size } = source;
  const last = await findPage(source, "last");
  // Some recorders never mark the last page, so a file that ends with a whole page is taken to be complete.
  if (!last || (!last.isLast && last.end < size)) throw source.truncated("its last page is incomplete or damaged");

  let codec: Codec | undefined;
  let [headers, offset, origin] = [0, last.end, 0];
  for await (const page of oggPages(source, 0, last.end)) {
    if (page.serial !== last.serial) throw source.unsupported(SEVERAL_STREAMS);
    codec ??= readCodec(page.packets[0] ?? page.body, loaders);
    if (!codec) throw source.unsupported("an Ogg file that holds neither Vorbis nor Opus");
    if (headers < codec.headerCount) [headers, offset] = [headers + page.packets.length, page.end];
    else if (page.packets.length > 0) {
      const { longest, granulesPerSample } = codec;
      if (page.granule <= page.packets.reduce((sum, packet) => sum + longest(packet), 0)) break;
      const decodePackets = await startDecoder({ source, codec, offset, end: last.end });
      origin = page.granule - decodePackets(page.packets).length * granulesPerSample;
      break;
    }
  }
  if (!codec || headers < codec.headerCount) throw source.truncated("it ends inside its header");
  const { sampleRate, channels, preSkip, granulesPerSample } = codec;
  const length = Math.max(0, Math.floor((last.granule - origin - preSkip) / granulesPerSample));
  const file: OggFile = { source, codec, offset, end: last.end, origin, length };
  return { sampleRate, channels, length, decode: decode.bind(null, file) };
}

/** The decoder takes packets in order, and gives the mean of their channels. */
async function startDecoder({ source, codec, offset }: Stream): Promise<(packets: Uint8Array[]) => Float32Array> {
  source.checkWebAssembly();
  const headers: Uint8Array[] = [];
  for await (const { packets } of oggPages(source, 0, offset)) headers.push(...packets);
  const failure = (): Error => source.damaged("its packets do not decode");
  const decodePackets = await codec.start(headers).catch((error) => {
    throw error instanceof WebAssembly.RuntimeError ? failure() : error;
  });
  return (packets) => {
    let decoded: ReturnType<typeof decodePackets>;
    try {
      decoded = decodePackets(packets.filter(({ length }) => length > 0));
    } catch {
      throw failure();
    }
    if (decoded.errors.length > 0) throw failure();
    const mean = new Float32Array(decoded.channelData[0]?.length ?? 0);
    const weight = codec.gain / codec.channels;
    for (const channel of decoded.channelData) for (let i = 0; i < mean.length; i++) mean[i] += weight * channel[i];
    return mean;
  };
}

/** The offset of a page that ends at the granule position or not far before it, or else of the first. */
async function seek({ source, offset, end }: OggFile, granule: number): Promise<number> {
  let low = offset;
  for (let high = end; granule > 0 && high - low > SEEK_BYTES; ) {
    const middle = Math.floor((low + high) / 2);
    const page = await findPage(source, middle);
    if (page && page.granule <= granule) low = page.offset;
    else high = middle;
  }
  return low;
}

async function decode(file: OggFile, samples: Float32Array, start: number): Promise<void> {
  const { source, codec, origin } = file;
  const { sampleRate, granulesPerSample, preSkip } = codec;
  const placeOf = (granule: number): number => Math.ceil((granule - origin - preSkip) / granulesPerSample) - start;
  const decodePackets = await startDecoder(file);
  const offset = await seek(file, origin + (start - PRE_ROLL * sampleRate) * granulesPerSample);
  /** Where in `samples` the next packet's go. */
  let at: number | undefined;
  for await (const page of oggPages(source, offset, file.end)) {
    if (page.isLast && page.end < file.end) throw source.unsupported(SEVERAL_STREAMS);
    const mean = decodePackets(page.packets);
    if (mean.length === 0) continue;
    // The last page's granule position cuts off the encoder's padding, so it does not tell where that page starts.
    at ??= page.end === file.end ? placeOf(origin) : placeOf(page.granule) - mean.length;
    place(samples, mean, at);
    at += mean.length;
    // A read to the end checks every page.
    if (at >= samples.length && start + samples.length < file.length) return;
  }
  if (at === undefined || samples.length - at > ROUNDING * sampleRate)
    throw source.damaged(`it should hold ${file.length} samples, and has ${start + (at ?? 0)}`);
}
