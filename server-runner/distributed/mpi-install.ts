// Finds an installed MPI. There are two families, Open MPI and MPICH (with Intel MPI, MVAPICH and Cray's). Each has its
// own launcher and library, and one's launcher cannot start the other's library.

import { spawnSync } from "node:child_process";
import { existsSync, realpathSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";

export type Family = "Open MPI" | "MPICH";

const LIBRARIES: Record<Family, string[]> = {
  "Open MPI": ["libmpi.so.40", "libmpi.40.dylib"],
  MPICH: ["libmpi.so.12", "libmpich.so.12", "libmpi.12.dylib"],
};

export const HOW_TO_INSTALL_MPI =
  "Install Open MPI (`apt install openmpi-bin`) or MPICH, and put its mpirun on the PATH.";

export interface Installation {
  launcher: string;
  family: Family;
}

/** The first launcher on the PATH. */
export function findMpi(): Installation | undefined {
  if (process.platform === "win32") return undefined;
  const folders = (process.env.PATH ?? "").split(delimiter).filter(Boolean);
  const launchers = folders.flatMap((folder) => [join(folder, "mpirun"), join(folder, "mpiexec")]);
  for (const launcher of launchers.filter(existsSync)) {
    const version = spawnSync(launcher, ["--version"], { encoding: "utf8" }).stdout ?? "";
    if (/Open MPI|OpenRTE/.test(version)) return { launcher, family: "Open MPI" };
    if (/HYDRA|Intel/.test(version)) return { launcher, family: "MPICH" };
  }
  return undefined;
}

/** What to try loading, best first: a library beside the launcher, and then the names that the system may know. */
export function librariesOf(family: Family | undefined, installed: Installation | undefined): string[] {
  const preferred = family ?? installed?.family;
  const names = [...new Set([...(preferred ? LIBRARIES[preferred] : []), ...Object.values(LIBRARIES).flat()])];
  if (!installed || installed.family !== preferred) return names;
  const prefix = dirname(dirname(realpathSync(installed.launcher)));
  const beside = ["lib", "lib64"].flatMap((folder) => LIBRARIES[preferred].map((name) => join(prefix, folder, name)));
  return [...beside.filter(existsSync), ...names];
}
