// How the project's scripts run other programs: from the project's root, with their output shown.

import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

export const ROOT: string = fileURLToPath(new URL("..", import.meta.url));

export function succeeds(command: string, args: string[]): boolean {
  const { status, error } = spawnSync(command, args, { cwd: ROOT, stdio: "inherit" });
  if (error) console.error(`${command} did not start: ${error.message}`);
  return status === 0;
}

/** Ends the script if the command fails. The command has already said why. */
export function run(command: string, args: string[]): void {
  if (!succeeds(command, args)) process.exit(1);
}

export function isInstalled(command: string): boolean {
  return spawnSync(command, ["--version"]).status === 0;
}

/** The script behind a package's command. Run by Node itself it needs no shell, which its Windows shim would. */
export function scriptOf(packageName: string, command: string = packageName): string {
  const folder = join(ROOT, "node_modules", packageName);
  const { bin }: { bin: string | Record<string, string> } = JSON.parse(
    readFileSync(join(folder, "package.json"), "utf8"),
  );
  return join(folder, typeof bin === "string" ? bin : bin[command]);
}

export function runPackage(packageName: string, command: string, args: string[]): void {
  run(process.execPath, [scriptOf(packageName, command), ...args]);
}

/** Makes a conda environment from conda-forge alone. Returns false where micromamba is missing or fails. */
export function createCondaEnvironment(prefix: string, packages: string[]): boolean {
  if (!isInstalled("micromamba")) return false;
  console.error(`Installing ${packages.join(", ")} in ${prefix}`);
  const options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge"];
  return succeeds("micromamba", ["create", ...options, "--prefix", prefix, ...packages]);
}
