// Bundles the page of `runner --serve` into the package. The runner serves these three files by name.

import { fileURLToPath } from "node:url";
import { svelte } from "@sveltejs/vite-plugin-svelte";
import { defineConfig } from "vite";

export default defineConfig({
  root: fileURLToPath(new URL(".", import.meta.url)),
  base: "./",
  logLevel: "warn",
  plugins: [svelte({ configFile: false })],
  build: {
    outDir: "../../dist/monitor",
    emptyOutDir: true,
    license: { fileName: "licenses.md" },
    rolldownOptions: {
      output: { codeSplitting: false, entryFileNames: "monitor.js", assetFileNames: "monitor[extname]" },
    },
  },
});
