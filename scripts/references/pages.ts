// The parts of docs/ that are written from the code.

import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT, scriptOf } from "../commands.ts";
import { apiReference } from "./api.ts";
import { flagReference } from "./flags.ts";
import { limitsTable } from "./limits.ts";

const NOTICE = "<!-- `npm run docs` writes this page from the code. -->";
const LIMITS_TABLE = /(?<=src\/limits\.ts\. -->\n\n)(\|.*\n)+/;

export const REFERENCES: Record<string, (path: string) => string> = {
  "docs/flags.md": () => [NOTICE, ...flagReference()].join("\n\n"),
  "docs/api.md": () => [NOTICE, ...apiReference()].join("\n\n"),
  "docs/limits.md": (path) => {
    const page = readFileSync(join(ROOT, path), "utf8");
    if (!LIMITS_TABLE.test(page)) throw new Error(`${path} has lost the comment above its table of limits.`);
    return page.replace(LIMITS_TABLE, () => `${limitsTable()}\n`);
  },
};

/** What the page should hold, as the linter wants it laid out. */
export function referenceText(path: string): string {
  const format = [scriptOf("@biomejs/biome", "biome"), "format", `--stdin-file-path=${path}`];
  return execFileSync(process.execPath, format, { cwd: ROOT, input: REFERENCES[path](path), encoding: "utf8" });
}
