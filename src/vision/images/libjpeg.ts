// JPEG is decoded by libjpeg-turbo, as in Pillow: other decoders round and spread colour differently. This build of it
// is plain JavaScript, so it needs no file beside it and nothing from a content security policy.

import type { Libjpeg } from "@cornerstonejs/codec-libjpeg-turbo-8bit/decode";
import { damagedImage, type Size } from "./shared.ts";

type Start = () => Promise<Libjpeg>;

/** The library's memory never shrinks. Past this, it is let go. */
const KEPT_MEMORY_BYTES = 2 ** 28;

let imported: Promise<Start> | undefined;
/** A copy of the library that is in good order and not in use. */
let idle: Libjpeg | undefined;

/** [height, width, 3], from a file in colour or grey whose size is already checked. */
export async function decodeJpeg(name: string, file: Uint8Array, { width, height }: Size): Promise<Uint8Array> {
  imported ??= importLibrary();
  const start = await imported;
  const library = idle ?? (await start());
  // A failure leaves its stack and memory in disorder, so it is put back only after a success.
  idle = undefined;
  const decoder = new library.JPEGDecoder();
  decoder.getEncodedBuffer(file.length).set(file);
  try {
    decoder.decode();
  } catch {
    throw damagedImage(name, "its pixels cannot be decoded");
  }
  const decoded = decoder.getDecodedBuffer();
  const rgb = new Uint8Array(3 * width * height);
  if (decoded.length === rgb.length) rgb.set(decoded);
  else for (let i = 0; i < decoded.length; i++) rgb[3 * i] = rgb[3 * i + 1] = rgb[3 * i + 2] = decoded[i];
  decoder.delete();
  if (library.HEAPU8.length <= KEPT_MEMORY_BYTES) idle = library;
  return rgb;
}

/**
 * The library is no ES module. Node and bundlers convert it, but Vite's development server gives it to a package's
 * worker as it is. There it exports nothing, and only offers itself to an AMD loader, so one is lent for that moment.
 */
async function importLibrary(): Promise<Start> {
  let offered: Start | undefined;
  const define = (_needs: string[], factory: () => Start): void => {
    offered = factory();
  };
  const isLent = "WorkerGlobalScope" in globalThis && !("define" in globalThis);
  if (isLent) Object.assign(globalThis, { define: Object.assign(define, { amd: {} }) });
  try {
    const exported = await import("@cornerstonejs/codec-libjpeg-turbo-8bit/decode");
    return offered ?? exported.default;
  } catch (error) {
    imported = undefined; // The network may be back for the next image.
    throw error;
  } finally {
    if (isLent) Reflect.deleteProperty(globalThis, "define");
  }
}
