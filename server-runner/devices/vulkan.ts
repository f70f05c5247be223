// On Linux, Dawn reaches every adapter through Vulkan, which has two parts: a driver for each kind of device, and
// the loader, a library that finds drivers by their JSON manifests. Dawn ships neither. This file finds both, and
// knows what to install where they are missing. macOS (Metal) and Windows (D3D12) need none of it.

import { existsSync, readdirSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import type { LibraryHandle } from "koffi";
import { browserFolders } from "./browsers.ts";

/** The Vulkan drivers that run on the CPU, fastest first. */
export const SOFTWARE_ADAPTERS = ["lavapipe", "swiftshader"] as const;
export type SoftwareAdapter = (typeof SOFTWARE_ADAPTERS)[number];

export const HOW_TO_INSTALL: Record<SoftwareAdapter, string> = {
  lavapipe:
    "For lavapipe, the faster software adapter, install Mesa 25 or later: the package mesa-vulkan-drivers, or " +
    "`conda install -c conda-forge mesa-lavapipe libvulkan-loader` in the active environment.",
  swiftshader: "For SwiftShader, a software adapter, install Chrome or Chromium (`apt install chromium`).",
};

const LOADER = "libvulkan.so.1";

/** Loaders read one of these, by their age, for the only manifests that they may use. */
const DRIVER_VARIABLES = ["VK_DRIVER_FILES", "VK_ICD_FILENAMES"];

/** A library that koffi has loaded is unloaded when its handle is collected. */
let loader: LibraryHandle | undefined;

/** Where `npm test` installs lavapipe: under the package's root, whether this file runs from source or from dist/. */
export function projectLavapipe(): string {
  let root = dirname(fileURLToPath(import.meta.url));
  while (!existsSync(join(root, "package.json")) && root !== dirname(root)) root = dirname(root);
  return join(root, ".cache", "lavapipe");
}

/** Every installed copy of a software driver. Only Dawn can say whether one is new enough. */
export function findManifests(adapter: SoftwareAdapter): string[] {
  if (process.platform !== "linux") return [];
  if (adapter === "swiftshader") return browserFolders().flatMap((folder) => filesIn(folder, /^vk_swiftshader_icd/));
  const prefixes = [...condaPrefixes(), "/usr/local", "/usr"];
  return prefixes.flatMap((prefix) => filesIn(join(prefix, "share/vulkan/icd.d"), /^lvp_icd/));
}

/**
 * Dawn asks for the loader by name alone. Where the system has none, loading another copy by its full path first
 * makes that name resolve.
 */
export async function loadLoader(): Promise<LibraryHandle | undefined> {
  if (process.platform !== "linux" || loader) return loader;
  const { default: koffi } = await import("koffi");
  const folders = [...browserFolders(), ...condaPrefixes().map((prefix) => join(prefix, "lib"))];
  for (const path of [LOADER, ...folders.map((folder) => join(folder, LOADER))]) {
    try {
      loader = koffi.load(path);
      break;
    } catch {
      // Not there, or built for another system: try the next.
    }
  }
  return loader;
}

/** The user's own choice of drivers as `NAME=value`, if there is one. */
export function driverSetting(): string | undefined {
  const name = DRIVER_VARIABLES.find((variable) => process.env[variable]);
  return name && `${name}=${process.env[name]}`;
}

/** Variables to set, or with `undefined` to remove. */
export type Environment = Record<string, string | undefined>;

/** Shows the loader one driver. */
export function onlyDriver(manifest: string): Environment {
  return Object.fromEntries(DRIVER_VARIABLES.map((name) => [name, manifest]));
}

/**
 * Sets variables for the loader while `action` looks for devices, so child processes do not inherit them. DISPLAY is
 * removed too: where it names another maker's X server, as under `ssh -X`, NVIDIA's driver shows only its first GPU.
 */
export function withEnvironment<T>(environment: Environment, action: () => T): T {
  const changes = { DISPLAY: undefined, ...environment };
  const before = Object.fromEntries(Object.keys(changes).map((name) => [name, process.env[name]]));
  setVariables(changes);
  try {
    return action();
  } finally {
    setVariables(before);
  }
}

function setVariables(environment: Environment): void {
  for (const [name, value] of Object.entries(environment)) {
    if (value === undefined) delete process.env[name];
    else process.env[name] = value;
  }
}

function condaPrefixes(): string[] {
  return process.env.CONDA_PREFIX ? [projectLavapipe(), process.env.CONDA_PREFIX] : [projectLavapipe()];
}

export function filesIn(folder: string, pattern: RegExp): string[] {
  try {
    return readdirSync(folder)
      .filter((name) => pattern.test(name))
      .map((name) => join(folder, name));
  } catch {
    return [];
  }
}
