// The pages of docs/ that are written from the code.

import { execFileSync } from "node:child_process";
import { ROOT, scriptOf } from "../commands.ts";
import { apiReference } from "./api.ts";
import { flagReference } from "./flags.ts";

const NOTICE = "<!-- `npm run docs` writes this page from the code. -->";

function page(path: string, paragraphs: () => string[]): [string, () => string] {
  const format = [scriptOf("@biomejs/biome", "biome"), "format", `--stdin-file-path=${path}`];
  const input = (): string => [NOTICE, ...paragraphs()].join("\n\n");
  return [path, () => execFileSync(process.execPath, format, { cwd: ROOT, input: input(), encoding: "utf8" })];
}

/** From each page's path to what it should hold. */
export const REFERENCES = new Map([page("docs/flags.md", flagReference), page("docs/api.md", apiReference)]);
