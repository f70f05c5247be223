// Compiles pin-layer.c with the system's compiler. Each function gives a folder that holds the library, and its
// manifest where the Vulkan loader looks for one.

import { spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { cacheFolder } from "../host/cache-folder.ts";

export const MANIFESTS = "vulkan/implicit_layer.d";

const SOURCE = fileURLToPath(new URL("pin-layer.c", import.meta.url));

const MANIFEST = JSON.stringify({
  file_format_version: "1.1.2",
  layer: {
    name: "VK_LAYER_SHADERGRAD_pin",
    type: "GLOBAL",
    library_path: "../../pin-layer.so",
    api_version: "1.4.0",
    implementation_version: "1",
    description: "Shows a process one GPU",
    disable_environment: { SHADERGRAD_NO_PIN_LAYER: "1" }, // The loader ignores an implicit layer that has none.
  },
});

/** Built once for each source and kind of processor, since the machines of a cluster share a home folder. */
export function cachedLayer(): string {
  const hash = createHash("sha256").update(readFileSync(SOURCE)).update(MANIFEST).digest("hex");
  const folder = join(cacheFolder(), `pin-layer-${process.arch}-${hash.slice(0, 16)}`);
  if (existsSync(folder)) return folder;

  // Ranks that start together each build a draft. The first rename wins, and nobody sees half a library.
  mkdirSync(cacheFolder(), { recursive: true });
  const draft = mkdtempSync(`${folder}-draft-`);
  try {
    buildIn(draft);
    renameSync(draft, folder);
  } catch (error) {
    rmSync(draft, { recursive: true, force: true });
    if (!existsSync(folder)) throw error;
  }
  return folder;
}

/** For this process alone, where the cache cannot be written or its copy does not load. */
export function temporaryLayer(): string {
  const folder = mkdtempSync(join(tmpdir(), "shadergrad-pin-layer-"));
  process.once("exit", () => rmSync(folder, { recursive: true, force: true }));
  buildIn(folder);
  return folder;
}

function buildIn(folder: string): void {
  mkdirSync(join(folder, MANIFESTS), { recursive: true });
  writeFileSync(join(folder, MANIFESTS, "pin-layer.json"), MANIFEST);
  let failure: string | undefined;
  for (const compiler of [process.env.CC?.trim() || [], "cc", "gcc", "clang"].flat()) {
    const [command, ...words] = compiler.split(/\s+/); // CC may be "ccache gcc".
    const args = [...words, "-shared", "-fPIC", "-O1", "-o", join(folder, "pin-layer.so"), SOURCE];
    const { status, error, stderr } = spawnSync(command, args, { encoding: "utf8" });
    if (status === 0) return;
    if (!error) failure ??= `${compiler} failed: ${stderr.trim().split("\n")[0]}`;
  }
  throw new Error(failure ?? "there is no C compiler");
}
