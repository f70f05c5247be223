// Decodes JPEG with libjpeg-turbo, as Pillow does: other decoders round and upsample chroma differently.

import type { Libjpeg } from "@cornerstonejs/codec-libjpeg-turbo-8bit/decode";
import { loadJpegDecoder } from "../../lazy/index.ts";
import { damagedImage } from "./shared.ts";

/** An instance's heap never shrinks, so one that has grown past this is not reused. */
const KEPT_MEMORY_BYTES = 2 ** 28;

/** An instance of the library that can be reused. */
let idle: Libjpeg | undefined;

/** [height, width, 3], from a colour or grey JPEG. */
export async function decodeJpeg(name: string, file: Uint8Array, pixels: number): Promise<Uint8Array> {
  const { startLibjpeg } = await loadJpegDecoder();
  const library = idle ?? (await startLibjpeg());
  // A failure corrupts the instance's stack and heap, so it is put back only after a success.
  idle = undefined;
  const decoder = new library.JPEGDecoder();
  decoder.getEncodedBuffer(file.length).set(file);
  try {
    decoder.decode();
  } catch {
    throw damagedImage(name, "its pixels cannot be decoded, or the file is truncated");
  }
  const decoded = decoder.getDecodedBuffer();
  const rgb = new Uint8Array(3 * pixels);
  if (decoded.length === rgb.length) rgb.set(decoded);
  else for (let i = 0; i < decoded.length; i++) rgb[3 * i] = rgb[3 * i + 1] = rgb[3 * i + 2] = decoded[i];
  decoder.delete();
  if (library.HEAPU8.length <= KEPT_MEMORY_BYTES) idle = library;
  return rgb;
}
