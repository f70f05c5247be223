// `npm run lint`: Biome for TypeScript, Svelte and JSON, and ruff for Python. `npm run lint -- --fix` rewrites files.

import { join } from "node:path";
import { ROOT, run, runPackage } from "./commands.ts";
import { installPython } from "./python-environment.ts";

const fix = process.argv.includes("--fix");
runPackage("@biomejs/biome", "biome", ["check", "--error-on-warnings", ...(fix ? ["--write"] : [])]);

// An environment of its own, so that linting does not wait for PyTorch to download.
const python = installPython(join(ROOT, ".cache/ruff"), ["ruff==0.17.8"]);
run(python, ["-m", "ruff", "check", ...(fix ? ["--fix"] : [])]);
run(python, ["-m", "ruff", "format", ...(fix ? [] : ["--check"])]);
