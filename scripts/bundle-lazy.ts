// Turns the compiled src/lazy/ into assets, so that an app's worker stays small with no bundler configuration.
// Vite and webpack copy a file that `new URL("./x.js", import.meta.url)` names as it is, without following its imports.
// So each module is bundled with its libraries and their licences, and index.js imports it by URL. Node does the same.

import { cpSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { build, type Rolldown } from "vite";
import { ROOT } from "./commands.ts";

const DYNAMIC_IMPORT = /import\(("\.\/[\w/-]+\.js")\)/g;
const IMPORT_BY_URL = "import(/* @vite-ignore */ /* webpackIgnore: true */ new URL($1, import.meta.url).href)";
/** Vite turns a smaller asset into a data: URL in the worker, which a content security policy would not let it import. */
const INLINE_LIMIT = 4096;
const LICENCES = "licenses.md";
/** That library's unused table of codecs would start WebAssembly. See src/lazy/parquet-codecs.ts. */
const treeshake = { moduleSideEffects: [{ test: /hyparquet-compressors/, sideEffects: false }] };

/** `compiled` is the compiled src/. */
export async function bundleLazy(compiled: string): Promise<void> {
  // These are JavaScript, which tsc does not copy.
  cpSync(join(ROOT, "src/generated/decoders"), join(compiled, "generated/decoders"), { recursive: true });
  const index = join(compiled, "lazy/index.js");
  const source = readFileSync(index, "utf8");
  for (const [, name] of source.matchAll(DYNAMIC_IMPORT)) {
    const path = join(compiled, "lazy", JSON.parse(name));
    writeFileSync(path, (await selfContained(path)).padEnd(INLINE_LIMIT));
  }
  writeFileSync(index, source.replace(DYNAMIC_IMPORT, IMPORT_BY_URL));
  rmSync(join(compiled, "generated"), { recursive: true });
}

async function selfContained(input: string): Promise<string> {
  const { output } = (await build({
    configFile: false,
    publicDir: false,
    logLevel: "warn",
    // The JPEG decoder is given its files as bytes, so its branch for Node, which requires fs and path, is left out.
    define: { process: "undefined" },
    plugins: [
      {
        name: "no-node-modules",
        enforce: "pre",
        resolveId: (id) => (id === "fs" || id === "path" ? "\0empty" : undefined),
        load: (id) => (id === "\0empty" ? "" : undefined),
      },
    ],
    build: {
      write: false,
      modulePreload: false,
      chunkSizeWarningLimit: Infinity,
      license: { fileName: LICENCES },
      rolldownOptions: { input, preserveEntrySignatures: "strict", treeshake, output: { codeSplitting: false } },
    },
  })) as Rolldown.RolldownOutput;
  const licences = output.find(({ fileName }) => fileName === LICENCES) as Rolldown.OutputAsset;
  const decoders = output[0].moduleIds.filter((id) => id.includes("/generated/decoders/"));
  const notices = [licences.source, ...decoders.map((id) => readFileSync(`${id}.LICENSE`, "utf8"))];
  return `/*!\n${notices.join("\n").replaceAll("*/", "* /")}*/\n${output[0].code}`;
}
