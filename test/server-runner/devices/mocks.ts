// A server with several identical GPUs, made of lavapipe. See mock-driver.c.

import { execFileSync, spawnSync } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { inject, onTestFinished, vi } from "vitest";
import { findManifests } from "../../../server-runner/devices/vulkan.ts";
import { temporaryFolder } from "../../support/temporary-folder.ts";

const hasLavapipe = inject("survey").adapters.some(({ selector }) => selector === "lavapipe");
const hasCompiler = spawnSync("cc", ["--version"]).status === 0;

/** In CI the tests run, and fail, without what they need. */
export const skipMockGpus = process.platform !== "linux" || (!(hasLavapipe && hasCompiler) && !process.env.CI);

export function uuidOf(gpu: number): string {
  const byte = (0xaf - gpu).toString(16);
  return `GPU-${[4, 2, 2, 2, 6].map((bytes) => byte.repeat(bytes)).join("-")}`;
}

export function compile(source: string, library: string, defines: Record<string, string | number> = {}): void {
  const flags = Object.entries(defines).map(([name, value]) => `-D${name}=${JSON.stringify(value)}`);
  execFileSync("cc", ["-shared", "-fPIC", ...flags, "-o", library, fileURLToPath(new URL(source, import.meta.url))]);
}

function lavapipeLibrary(): string {
  const [manifest] = findManifests("lavapipe");
  const path: string = JSON.parse(readFileSync(manifest, "utf8")).ICD.library_path;
  return path.includes("/") ? resolve(dirname(manifest), path) : path;
}

interface Server {
  folder: string;
  /** The GPU of each device that was made, by the id of its process, from the drivers' own log. */
  devicesMade(): { pid: number; gpu: number }[];
}

/** Until the test ends, child processes see these GPUs and no others, and have an empty cache. */
export function mockServer(gpus: number[], integrated: number[] = []): Server {
  const folder = temporaryFolder();
  const manifests = gpus.map((gpu, driver) => {
    const kind = integrated.includes(gpu) ? { TYPE: 1, NAME: "Mock Graphics" } : { TYPE: 2, NAME: "Mock GPU" };
    const [library, manifest] = ["so", "json"].map((ending) => join(folder, `driver-${driver}.${ending}`));
    compile("mock-driver.c", library, { LAVAPIPE: lavapipeLibrary(), GPU_INDEX: gpu, ...kind });
    const ICD = { api_version: "1.3.0", library_path: library };
    writeFileSync(manifest, JSON.stringify({ file_format_version: "1.0.0", ICD }));
    return manifest;
  });

  const log = join(folder, "devices.log");
  for (const name of ["SHADERGRAD_ADAPTER", "CUDA_VISIBLE_DEVICES", "VK_DRIVER_FILES"]) vi.stubEnv(name, undefined);
  vi.stubEnv("VK_ICD_FILENAMES", manifests.join(":"));
  vi.stubEnv("XDG_CACHE_HOME", join(folder, "cache"));
  vi.stubEnv("XDG_DATA_DIRS", folder); // Keeps out the system's layers, Mesa's among them.
  vi.stubEnv("STAND_IN_LOG", log);
  onTestFinished(() => void vi.unstubAllEnvs());

  const devicesMade = () =>
    [...(existsSync(log) ? readFileSync(log, "utf8") : "").matchAll(/(\d+) (\d+)/g)].map(([, pid, gpu]) => ({
      pid: Number(pid),
      gpu: Number(gpu),
    }));
  return { folder, devicesMade };
}
