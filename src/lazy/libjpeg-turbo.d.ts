declare module "@cornerstonejs/codec-libjpeg-turbo-8bit/decode" {
  /** Its buffers are views of the library's heap, and are valid until the next call. */
  export interface JpegDecoder {
    /** A buffer to copy the file into. */
    getEncodedBuffer(length: number): Uint8Array;
    /** Throws the address of a C++ exception, for a warning too. */
    decode(): void;
    /** Rows of grey or of RGB. */
    getDecodedBuffer(): Uint8ClampedArray;
    delete(): void;
  }
  export interface Libjpeg {
    readonly JPEGDecoder: new () => JpegDecoder;
    readonly HEAPU8: Uint8Array;
  }
  /** Each call makes an instance with its own heap. */
  export default function start(): Promise<Libjpeg>;
}
