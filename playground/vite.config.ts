// Serves and bundles the playground. It imports the library's source, so an edit to a kernel shows at once.

import { basename } from "node:path";
import { fileURLToPath } from "node:url";
import { svelte } from "@sveltejs/vite-plugin-svelte";
import { defineConfig, normalizePath, type Plugin } from "vite";
import { VitePWA } from "vite-plugin-pwa";

const library = normalizePath(fileURLToPath(new URL("../src/", import.meta.url)));

// Each bundle takes only a part of a folder's index, such as the settings' schema. This lets the rest be left out.
// So is the table of Parquet's codecs, which would start WebAssembly.
const hasSideEffects = (id: string): boolean =>
  id.startsWith(library) ? id.startsWith(`${library}autograd/`) : !id.includes("/hyparquet-compressors/");
const rolldownOptions = { treeshake: { moduleSideEffects: hasSideEffects } };

// Left alone, what the lessons' worker starts with is cut into dozens of chunks, which compress worse than one. The
// entry stays apart, so that no later chunk imports it.
const isShared = (id: string): boolean => !/\/(main|worker)\.ts$/.test(id);
const output = { codeSplitting: { groups: [{ name: "start", tags: ["$initial" as const], test: isShared }] } };

/**
 * Vite would bundle the playground's worker by itself, with a second copy of all that it has in common with the page,
 * such as zod. As a second entry of the page's bundle, it shares those chunks, which are then downloaded once.
 */
function workerAsEntry(): Plugin {
  let chunk: string;
  return {
    name: "worker-as-entry",
    apply: "build",
    enforce: "pre",
    // Vite's wrapper around import() must do without `window` and `document`, so only the HTML preloads scripts.
    config: () => ({
      define: { "window.dispatchEvent": "globalThis.dispatchEvent" },
      build: { modulePreload: { resolveDependencies: (_, files, { hostType }) => (hostType === "html" ? files : []) } },
    }),
    transform: {
      filter: { id: "**/src/worker/client.ts" },
      handler(code, importer) {
        chunk = this.emitFile({ type: "chunk", id: "./main.ts", importer, name: "worker" });
        const address = `import.meta.ROLLUP_FILE_URL_${chunk} + ".start.js"`;
        return code.replace('new URL("./main.ts", import.meta.url)', address);
      },
    },
    // Later chunks import that one. If it were the worker's own script, Safari would run it a second time.
    generateBundle() {
      const file = this.getFileName(chunk);
      this.emitFile({ type: "asset", fileName: `${file}.start.js`, source: `import "./${basename(file)}";` });
    },
  };
}

export default defineConfig({
  root: fileURLToPath(new URL(".", import.meta.url)),
  base: "./",
  clearScreen: false,
  plugins: [
    svelte({ configFile: false }),
    workerAsEntry(),
    // Writes sw.js, which src/shell/offline.ts registers.
    VitePWA({
      injectRegister: false,
      manifest: false,
      workbox: {
        globPatterns: ["**/*"],
        // Every browser with WebGPU takes the woff2 form of a font.
        globIgnores: ["**/*.{woff,ttf}"],
        maximumFileSizeToCacheInBytes: 2 ** 24,
        inlineWorkboxRuntime: true,
        // The first visit is covered without a reload. A later version waits, since nothing calls skipWaiting.
        clientsClaim: true,
        ignoreURLParametersMatching: [/./],
        // Views are in the hash, so any other address under this folder is some other page's.
        navigateFallback: null,
      },
    }),
  ],
  // Loopback only. WebGPU needs a secure context, which plain HTTP is on localhost alone.
  // The code for the first run is transformed as the server starts, and not when the browser asks for it.
  server: { host: "localhost", warmup: { clientFiles: ["src/main.ts", "src/worker/main.ts", "src/train/jobs.ts"] } },
  // The scan for dependencies does not follow workers. One that is found late reloads the page, in mid-run.
  optimizeDeps: { entries: ["index.html", "src/worker/main.ts", "src/lessons/**/*worker.ts"] },
  // The default format cannot split code, and the lessons' worker loads the demo text only when asked.
  worker: { format: "es", rolldownOptions: { ...rolldownOptions, output } },
  build: { rolldownOptions },
});
