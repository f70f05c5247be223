// Writes src/generated/decoders/: a self-contained module for each C library that is compiled to WebAssembly. Their
// packages expect to fetch a .wasm file or to start workers, and one brings an Ogg parser under the LGPL. So only the
// decoder is taken from each, with its WebAssembly inlined. src/lazy/decoders.d.ts has the types.

import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Plugin, Rolldown } from "vite";
import { ROOT } from "./commands.ts";

const FOLDER = join(ROOT, "src/generated/decoders");
const ENTRY = "\0entry";
const LICENCES = "licenses.md";

const inPackage = (path: string): string => join(ROOT, "node_modules", path);
const from = (path: string): string => `from ${JSON.stringify(inPackage(path))};`;
const inlined = (path: string): string =>
  `export const wasm = Uint8Array.from(atob("${readFileSync(inPackage(path), "base64")}"), (c) => c.charCodeAt(0));`;

const ENTRIES: Record<string, () => string> = {
  minimp3: () => inlined("minimp3-wasm/dist/decoder.opt.wasm"),
  libopus: () => `export { default as OpusDecoder } ${from("opus-decoder/src/OpusDecoder.js")}`,
  libvorbis: () =>
    `export { Decoder as VorbisDecoder } ${from("@wasm-audio-decoders/ogg-vorbis/src/OggVorbisDecoder.js")}`,
  libwebp: () =>
    `export { default as startLibwebp } ${from("@jsquash/webp/codec/dec/webp_dec.js")}` +
    inlined("@jsquash/webp/codec/dec/webp_dec.wasm"),
};

/** The licences that a bundler cannot find: those of what is inside the WebAssembly. */
const NOTICES: Record<string, string[]> = {
  minimp3: [join(ROOT, "scripts/notices/minimp3.txt"), inPackage("minimp3-wasm/LICENSE")],
  libopus: [join(ROOT, "scripts/notices/libopus.txt")],
  libvorbis: [join(ROOT, "scripts/notices/libvorbis.txt")],
  libwebp: [inPackage("@jsquash/webp/codec/LICENSE.codec.md")],
};

/** libwebp's wrapper looks these up in the global scope, and Node has no ImageData. */
const WEBP_GLOBALS = "{ Uint8ClampedArray, ImageData: class { constructor(data) { this.data = data; } } }";

function decoderOnly(entry: string): Plugin {
  return {
    name: "decoder-only",
    enforce: "pre",
    resolveId(id) {
      if (id === ENTRY) return id;
      const isUnused = id === "codec-parser" || id.endsWith("/WASMAudioDecoderWorker.js");
      return isUnused ? { id, external: true, moduleSideEffects: false } : undefined;
    },
    load(id) {
      if (!id.endsWith("/webp_dec.js")) return id === ENTRY ? entry : undefined;
      return readFileSync(id, "utf8")
        .replace('new URL("webp_dec.wasm",import.meta.url).href', '""')
        .replace("return globalThis", `return ${WEBP_GLOBALS}`);
    },
  };
}

export async function writeDecoders(): Promise<void> {
  const hash = createHash("sha256");
  for (const path of ["package.json", "scripts/decoders.ts"]) hash.update(readFileSync(join(ROOT, path)));
  const [stamp, digest] = [join(FOLDER, ".sources-hash"), hash.digest("hex")];
  if (existsSync(stamp) && readFileSync(stamp, "utf8") === digest) return;

  const { build } = await import("vite");
  mkdirSync(FOLDER, { recursive: true });
  for (const [name, entry] of Object.entries(ENTRIES)) {
    const { output } = (await build({
      configFile: false,
      publicDir: false,
      logLevel: "warn",
      define: { process: "undefined" },
      plugins: [decoderOnly(entry())],
      build: {
        write: false,
        modulePreload: false,
        license: { fileName: LICENCES },
        rolldownOptions: { input: ENTRY, preserveEntrySignatures: "strict" },
      },
    })) as Rolldown.RolldownOutput;
    const { source } = output.find(({ fileName }) => fileName === LICENCES) as Rolldown.OutputAsset;
    const licences = [source, ...NOTICES[name].map((path) => readFileSync(path, "utf8"))].join("\n");
    writeFileSync(join(FOLDER, `${name}.js`), output[0].code);
    writeFileSync(join(FOLDER, `${name}.js.LICENSE`), licences);
    // Without this, a project that checks JavaScript would check the decoder.
    writeFileSync(join(FOLDER, `${name}.d.ts`), `export * from "*/decoders/${name}.js";\n`);
  }
  writeFileSync(stamp, digest);
}
