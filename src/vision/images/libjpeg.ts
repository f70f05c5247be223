// Decodes JPEG with libjpeg-turbo, as Pillow does: other decoders round and upsample chroma differently. This build is
// plain JavaScript, so it needs no .wasm file and no exception in a content security policy.

import type { Libjpeg } from "@cornerstonejs/codec-libjpeg-turbo-8bit/decode";
import { damagedImage } from "./shared.ts";

type Start = () => Promise<Libjpeg>;

/** An instance's heap never shrinks, so one that has grown past this is not reused. */
const KEPT_MEMORY_BYTES = 2 ** 28;

let imported: Promise<Start> | undefined;
/** An instance of the library that can be reused. */
let idle: Libjpeg | undefined;

/** [height, width, 3], from a colour or grey JPEG. */
export async function decodeJpeg(name: string, file: Uint8Array, pixels: number): Promise<Uint8Array> {
  imported ??= importLibrary();
  const start = await imported;
  const library = idle ?? (await start());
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

/**
 * The library is a UMD script. Node and bundlers convert it, but Vite's development server hands it to a package's
 * worker as it is. There it exports nothing and only registers with an AMD loader, so a temporary `define` catches it.
 */
async function importLibrary(): Promise<Start> {
  let defined: Start | undefined;
  const define = (_needs: string[], factory: () => Start): void => {
    defined = factory();
  };
  const needsDefine = "WorkerGlobalScope" in globalThis && !("define" in globalThis);
  if (needsDefine) Object.assign(globalThis, { define: Object.assign(define, { amd: {} }) });
  try {
    const exported = await import("@cornerstonejs/codec-libjpeg-turbo-8bit/decode");
    return defined ?? exported.default;
  } catch (error) {
    imported = undefined; // The network may be back for the next image.
    throw error;
  } finally {
    if (needsDefine) Reflect.deleteProperty(globalThis, "define");
  }
}
