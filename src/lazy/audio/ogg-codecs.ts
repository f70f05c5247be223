// The codecs that Ogg carries, as their first packet describes them: Vorbis, and Opus (RFC 7845).

import { magicAt, viewOf } from "./shared.ts";

/** Each decoder is a module of its own, so that only the one in use is fetched. */
export interface CodecLoaders {
  loadOpusDecoder(): Promise<typeof import("*/decoders/libopus.js")>;
  loadVorbisDecoder(): Promise<typeof import("*/decoders/libvorbis.js")>;
}

export interface Codec {
  readonly sampleRate: number;
  readonly channels: number;
  /** The packets before the audio. */
  readonly headerCount: number;
  /** Granule positions per sample. */
  readonly granulesPerSample: number;
  /** The encoder's delay, in granule positions. */
  readonly preSkip: number;
  readonly gain: number;
  /** An upper bound on the granule positions that a packet spans. */
  longest(packet: Uint8Array): number;
  /** Gives a decoder, which takes packets in order. */
  start(headers: Uint8Array[]): Promise<(packets: Uint8Array[]) => { channelData: Float32Array[]; errors: unknown[] }>;
}

const OPUS_RATE = 48000;
const OPUS_LOWER_RATES = [8000, 12000, 16000, 24000];

export function readCodec(packet: Uint8Array, loaders: CodecLoaders): Codec | undefined {
  const magic = magicAt(packet);
  if (magic.startsWith("\x01vorbis") && packet.length >= 30 && packet[11] > 0) return vorbis(packet, loaders);
  // More than two channels need a table that maps them to streams.
  const [channels, family] = [packet[9], packet[18]];
  const isWhole = channels > 0 && (family === 0 ? channels <= 2 : packet.length >= 21 + channels);
  return magic === "OpusHead" && isWhole ? opus(packet, loaders) : undefined;
}

function vorbis(packet: Uint8Array, { loadVorbisDecoder }: CodecLoaders): Codec {
  const longBlock = 2 ** (packet[28] >> 4);
  return {
    sampleRate: viewOf(packet).getUint32(12, true),
    channels: packet[11],
    headerCount: 3,
    granulesPerSample: 1,
    preSkip: 0,
    gain: 1,
    longest: () => longBlock / 2,
    async start([identification, , setup]) {
      const decoder = new (await loadVorbisDecoder()).VorbisDecoder();
      await decoder.ready;
      decoder.sendSetupHeader(identification);
      decoder.sendSetupHeader(setup);
      decoder.initDsp();
      return (packets) => decoder.decodePackets(packets);
    },
  };
}

/** As in libsndfile, it is decoded at the lowest of its rates that holds the original's. */
function opus(packet: Uint8Array, { loadOpusDecoder }: CodecLoaders): Codec {
  const view = viewOf(packet);
  const [channels, original] = [packet[9], view.getUint32(12, true) || OPUS_RATE];
  const sampleRate = OPUS_LOWER_RATES.find((rate) => rate >= original) ?? OPUS_RATE;
  const [family, streamCount, coupledStreamCount, ...channelMappingTable] = packet.subarray(18, 21 + channels);
  const mapping = family === 0 ? {} : { streamCount, coupledStreamCount, channelMappingTable };
  return {
    sampleRate,
    channels,
    headerCount: 2,
    granulesPerSample: OPUS_RATE / sampleRate,
    preSkip: view.getUint16(10, true),
    // It is stated in 1/256 dB.
    gain: 10 ** (view.getInt16(16, true) / 256 / 20),
    longest: opusDuration,
    async start() {
      const decoder = new (await loadOpusDecoder()).OpusDecoder({ sampleRate, channels, ...mapping });
      await decoder.ready;
      return (packets) => decoder.decodeFrames(packets);
    },
  };
}

/** A packet's first byte gives its mode (SILK, hybrid or CELT), the length of its frames and their number. */
function opusDuration([toc, count]: Uint8Array): number {
  const config = toc >> 3;
  const milliseconds = config < 12 ? [10, 20, 40, 60] : config < 16 ? [10, 20, 10, 20] : [2.5, 5, 10, 20];
  return (milliseconds[config & 3] * [1, 2, 2, count & 63][toc & 3] * OPUS_RATE) / 1000;
}
