// Gets what the tests of several ranks need: Open MPI, `ip` for network namespaces, and MPICH as the other family of MPI.
// A failure here is only reported. The tests that need the missing piece then skip, or in CI fail.

import { spawnSync } from "node:child_process";
import { existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import { findMpi } from "../server-runner/distributed/mpi-install.ts";
import { createCondaEnvironment, isInstalled, ROOT, succeeds } from "./commands.ts";

function installSystemPackages(): void {
  const missing = [findMpi() ? [] : "openmpi-bin", spawnSync("ip", ["-V"]).status === 0 ? [] : "iproute2"].flat();
  // The tests of several GPUs compile a Vulkan layer and a driver.
  if (spawnSync("cc", ["-E", "-"], { input: "#include <stdio.h>" }).status !== 0) missing.push("gcc", "libc6-dev");
  if (missing.length === 0) return;
  if (process.getuid?.() !== 0 || !isInstalled("apt-get")) {
    console.error(`Some tests of several ranks will be skipped. They need ${missing.join(" and ")}.`);
    return;
  }
  console.error(`Installing ${missing.join(", ")} with apt-get`);
  process.env.DEBIAN_FRONTEND = "noninteractive";
  succeeds("apt-get", ["update", "-qq"]);
  succeeds("apt-get", ["install", "-y", "-qq", "--no-install-recommends", ...missing]);
}

/** Not from apt-get, which would let only one of the two be `mpirun`. */
function installMpich(): void {
  const prefix = join(ROOT, ".cache", "mpich");
  if (existsSync(join(prefix, "bin/mpirun"))) return;
  rmSync(prefix, { recursive: true, force: true });
  if (!createCondaEnvironment(prefix, ["mpich"])) rmSync(prefix, { recursive: true, force: true });
}

if (process.platform === "linux") {
  installSystemPackages();
  installMpich();
}
