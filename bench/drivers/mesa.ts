// Mesa's Vulkan drivers for three real GPUs, on a machine that has none. Behind Mesa's no-op kernel shim each reports
// its GPU's limits and compiles shaders for it, but executes nothing.

import { execFileSync, spawnSync } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, realpathSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

const FOLDER = fileURLToPath(new URL("../../.cache/drivers", import.meta.url));
const LIBRARIES = join(FOLDER, "usr/lib/x86_64-linux-gnu");
const KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg";
const PACKAGES = ["mesa-drm-shim", "mesa-vulkan-drivers", "libvulkan1", "libstdc++6"];

/** `verbose` makes the compiler print each shader's statistics and assembly. */
export const DRIVERS = {
  nvidia: {
    gpu: "NVIDIA Ampere (NVK)",
    manifest: "nouveau",
    shim: "nouveau",
    variables: { NOUVEAU_CHIPSET: "170", NVK_I_WANT_A_BROKEN_VULKAN_DRIVER: "1" },
    verbose: { NAK_DEBUG: "print" },
  },
  amd: {
    gpu: "AMD RDNA3 (RADV)",
    manifest: "radeon",
    shim: "amdgpu",
    variables: { AMDGPU_GPU_ID: "navi31" },
    verbose: { RADV_DEBUG: "shaderstats,asm,cs" },
  },
  apple: {
    gpu: "Apple M1 (Honeykrisp)",
    manifest: "asahi",
    shim: "asahi",
    variables: {},
    verbose: { AGX_MESA_DEBUG: "shaderdb,shaders" },
  },
};
export type Driver = keyof typeof DRIVERS;
export const DRIVER_NAMES = Object.keys(DRIVERS) as Driver[];

export function canInstallDrivers(): boolean {
  return process.arch === "x64" && existsSync(KEYRING) && spawnSync("apt-get", ["--version"]).status === 0;
}

export function hasDrivers(): boolean {
  return existsSync(LIBRARIES);
}

/** Unpacks Debian 13's packages, with their own C library. apt gets a private state, so the system is not changed. */
export function installDrivers(): void {
  if (hasDrivers()) return;
  console.error(`Unpacking ${PACKAGES.join(", ")} in ${FOLDER}`);
  const work = `${FOLDER}-partial`;
  rmSync(work, { recursive: true, force: true });
  for (const folder of ["lists/partial", "cache/archives/partial"]) mkdirSync(join(work, folder), { recursive: true });
  const output = (command: string, args: string[]): string => execFileSync(command, args, { encoding: "utf8" });
  const sources = output("apt-get", ["indextargets", "--no-release-info", "--format", "$(REPO_URI)"]);
  const mirror = sources.split("\n").find((address) => address.endsWith("/debian/"));
  if (!mirror) throw new Error("apt has no Debian mirror among its sources.");
  const suites = ["trixie", "trixie-backports"].map((suite) => `deb [signed-by=${KEYRING}] ${mirror} ${suite} main\n`);
  writeFileSync(join(work, "sources.list"), suites.join(""));
  writeFileSync(join(work, "status"), "");
  const settings = [
    `Dir::State::lists=${work}/lists`,
    `Dir::State::status=${work}/status`,
    `Dir::Cache=${work}/cache`,
    `Dir::Etc::sourcelist=${work}/sources.list`,
    "Dir::Etc::sourceparts=/dev/null",
    "Acquire::Languages=none",
  ].flatMap((setting) => ["-o", setting]);
  output("apt-get", [...settings, "update"]);
  const onlyDownload = ["-y", "--download-only", "--no-install-recommends", "-t", "trixie-backports"];
  output("apt-get", [...settings, "install", ...onlyDownload, ...PACKAGES]);
  const archives = join(work, "cache/archives");
  for (const name of readdirSync(archives).filter((file) => file.endsWith(".deb"))) {
    output("dpkg", ["-x", join(archives, name), join(work, "root")]);
  }
  renameSync(join(work, "root"), FOLDER);
  rmSync(work, { recursive: true });
}

/** The command that starts Node on a driver, and its environment. */
export function nodeOn(driver: Driver, verbose = false): { command: string[]; env: NodeJS.ProcessEnv } {
  const { manifest, shim, variables } = DRIVERS[driver];
  const loader = [join(LIBRARIES, "ld-linux-x86-64.so.2"), "--library-path", LIBRARIES];
  const { SHADERGRAD_ADAPTER, VK_ICD_FILENAMES, CUDA_VISIBLE_DEVICES, ...inherited } = process.env;
  return {
    command: [...loader, "--preload", join(LIBRARIES, `lib${shim}_noop_drm_shim.so`), realpathSync(process.execPath)],
    env: {
      ...inherited,
      ...variables,
      ...(verbose && DRIVERS[driver].verbose),
      VK_DRIVER_FILES: join(FOLDER, `usr/share/vulkan/icd.d/${manifest}_icd.json`),
      MESA_SHADER_CACHE_DISABLE: "true",
      NODEVICE_SELECT: "1",
    },
  };
}
