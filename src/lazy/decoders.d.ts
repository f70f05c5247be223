// The modules that scripts/decoders.ts writes.

declare module "*/decoders/minimp3.js" {
  /** The exports of an instance. Each offset is a place in `memory`. */
  export interface Minimp3 {
    readonly memory: { readonly buffer: ArrayBuffer };
    decoder_init(): void;
    /** Grows `memory` to hold that much. */
    decoder_set_mp3_data_size(bytes: number): void;
    decoder_mp3_data_offset(): number;
    /** Interleaved 16-bit samples, just after the input. */
    decoder_pcm_data_offset(): number;
    /** With -1, all of the input. */
    decoder_decode(seconds: number): void;
  }
  export const wasm: Uint8Array<ArrayBuffer>;
}

declare module "*/decoders/libopus.js" {
  export class OpusDecoder {
    constructor(options: {
      sampleRate: number;
      channels: number;
      streamCount?: number;
      coupledStreamCount?: number;
      channelMappingTable?: number[];
    });
    readonly ready: Promise<void>;
    decodeFrames(packets: Uint8Array[]): { channelData: Float32Array[]; errors: unknown[] };
  }
}

declare module "*/decoders/libvorbis.js" {
  export class VorbisDecoder {
    readonly ready: Promise<void>;
    /** Takes the identification header, and then the setup header. */
    sendSetupHeader(packet: Uint8Array): void;
    initDsp(): void;
    decodePackets(packets: Uint8Array[]): { channelData: Float32Array[]; errors: unknown[] };
  }
}

declare module "*/decoders/libwebp.js" {
  export interface Libwebp {
    /** Rows of RGBA, or null for a damaged file. */
    decode(file: Uint8Array): { data: Uint8ClampedArray } | null;
  }
  export const wasm: Uint8Array<ArrayBuffer>;
  /** Each call makes an instance with its own heap. */
  export function startLibwebp(options: { wasmBinary: Uint8Array }): Promise<Libwebp>;
}
