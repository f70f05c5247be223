// Makes the project's Python environments under .cache/, and remakes one when its requirements change.

import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pythonIn } from "../test/parity/python.ts";
import { createCondaEnvironment, isInstalled, run } from "./commands.ts";

/** Installs pinned pip requirements in `folder`, and returns its interpreter. */
export function installPython(folder: string, requirements: string[]): string {
  const stamp = join(folder, "installed.txt");
  const wanted = requirements.join("\n");
  if (!existsSync(stamp) || readFileSync(stamp, "utf8") !== wanted) {
    createEnvironment(folder, requirements);
    console.error(`Installing ${requirements.join(", ")} in ${folder}`);
    run(pythonIn(folder), ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", ...requirements]);
    writeFileSync(stamp, wanted);
  }
  return pythonIn(folder);
}

function createEnvironment(folder: string, requirements: string[]): void {
  rmSync(folder, { recursive: true, force: true });

  // On Linux, PyPI's torch brings gigabytes of CUDA libraries. conda-forge has a build without them, which pip accepts.
  const torch = requirements.find((line) => line.startsWith("torch=="));
  if (torch && process.platform === "linux") {
    if (createCondaEnvironment(folder, ["python>=3.11", "pip", torch.replace("torch==", "pytorch-cpu=")])) return;
    rmSync(folder, { recursive: true, force: true });
  }

  const python = ["python3", "python"].find(isInstalled);
  if (!python) {
    console.error("This command needs Python 3.11 or later on PATH.");
    process.exit(1);
  }
  run(python, ["-m", "venv", folder]);
}
