// Runs `npm ci` in a folder (default: the project's) unless its node_modules already matches its lockfile.
// This is the one script in plain JavaScript, because on a fresh clone nothing can run TypeScript yet.

import { spawnSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

const folder = fileURLToPath(new URL(`../${process.argv[2] ?? ""}`, import.meta.url));

/**
 * @param {string} lockfile
 * @returns {Record<string, { version?: string, optional?: boolean }>}
 */
function packagesIn(lockfile) {
  const path = join(folder, lockfile);
  return existsSync(path) ? JSON.parse(readFileSync(path, "utf8")).packages : {};
}

// npm writes the second file last, so an install that was interrupted does not count.
const wanted = packagesIn("package-lock.json");
const installed = packagesIn("node_modules/.package-lock.json");

// The entry "" is the project itself. Optional packages are mostly binaries for other platforms.
const upToDate = Object.entries(wanted).every(
  ([path, { version, optional }]) => path === "" || (installed[path] ? installed[path].version === version : optional),
);

if (!upToDate) {
  console.error(`Installing the packages of ${join(folder, "package.json")}`);
  // Through a shell, because on Windows npm is a batch file.
  const command = "npm ci --include=dev --no-audit --no-fund";
  process.exitCode = spawnSync(command, { cwd: folder, stdio: "inherit", shell: true }).status ?? 1;
}
