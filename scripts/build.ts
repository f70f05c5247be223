// `npm run build`: compiles src/ and server-runner/ into dist/, and bundles the page of `--serve` there. npm also runs
// it on `npm ci` and on `npx runner` in a checkout, so it leaves alone what was built from the same sources.

import { createHash } from "node:crypto";
import { chmodSync, copyFileSync, existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT, runPackage } from "./commands.ts";
import { writeDecoders } from "./decoders.ts";
import { writeDemoText } from "./demo-text.ts";
import { minifyWgsl } from "./minify-wgsl.ts";

/** These ship as source: the runner compiles the first on a machine that needs it, and Python runs the second. */
const COPIED = ["server-runner/devices/pin-layer.c", "server-runner/reporters/tracker.py"];

interface Manifest {
  bin: Record<string, string>;
  exports: Record<string, string | Record<string, string>>;
}

function hashOfSources(folders: string[]): string {
  const sources = folders.flatMap((folder) =>
    readdirSync(join(ROOT, folder), { recursive: true, encoding: "utf8" })
      .filter((name) => /\.(ts|c|py|svelte|css|html)$/.test(name))
      .map((name) => join(folder, name)),
  );
  const hash = createHash("sha256");
  for (const path of [
    "package.json",
    "tsconfig.json",
    "scripts/bundle-lazy.ts",
    "scripts/minify-wgsl.ts",
    "scripts/decoders.ts",
    ...sources.sort(),
  ]) {
    hash.update(path).update(readFileSync(join(ROOT, path)));
  }
  return hash.digest("hex");
}

async function unlessBuilt(output: string, folders: string[], build: () => unknown): Promise<void> {
  const hash = hashOfSources(folders);
  const stamp = join(ROOT, output, ".sources-hash");
  if (existsSync(stamp) && readFileSync(stamp, "utf8") === hash) return;
  rmSync(join(ROOT, output), { recursive: true, force: true });
  await build();
  writeFileSync(stamp, hash);
}

async function compile(): Promise<void> {
  runPackage("typescript", "tsc", []);
  await (await import("./bundle-lazy.ts")).bundleLazy(join(ROOT, "dist/src"));
  for (const folder of ["gpu", "kernels", "speech/kernels"]) minifyWgsl(join(ROOT, "dist/src", folder));
  for (const path of COPIED) copyFileSync(join(ROOT, path), join(ROOT, "dist", path));
  const { bin, exports }: Manifest = JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8"));
  const entries = Object.values(exports)
    .flatMap((target) => (typeof target === "string" ? target : Object.values(target)))
    .filter((path) => path.endsWith(".js"))
    .map((path) => join(ROOT, path.replace(/js$/, "d.ts")));
  (await import("./prune-types.ts")).pruneTypes(join(ROOT, "dist"), entries);
  for (const path of Object.values(bin)) {
    if (existsSync(join(ROOT, path))) chmodSync(join(ROOT, path), 0o755);
  }
}

/** Vite takes a while to load, so that waits until it is needed. Unlike its command, its function takes no lock. */
async function bundleMonitor(): Promise<void> {
  const { build } = await import("vite");
  await build({ configFile: join(ROOT, "playground/monitor/vite.config.ts") });
}

process.env.NODE_ENV = "production";
writeDemoText();
await writeDecoders();
await unlessBuilt("dist", ["src", "server-runner"], compile);
await unlessBuilt("dist/monitor", ["playground/monitor", "playground/src"], bundleMonitor);
