// `npm run typecheck`: each part of the source against the globals of the place where it runs.

import { existsSync } from "node:fs";
import { join } from "node:path";
import { ROOT, runPackage } from "./commands.ts";
import { writeDemoText } from "./demo-text.ts";

writeDemoText();
for (const project of [
  "tsconfig.json",
  "tsconfig.library.json",
  "scripts/tsconfig.json",
  "bench/tsconfig.json",
  "examples/tsconfig.json",
]) {
  runPackage("typescript", "tsc", ["--noEmit", "--project", project]);
}
if (existsSync(join(ROOT, "playground/index.html"))) {
  runPackage("svelte-check", "svelte-check", ["--workspace", "playground", "--fail-on-warnings"]);
}
