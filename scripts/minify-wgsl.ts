// A bundler minifies JavaScript, but not the WGSL in its strings. So the compiled kernels lose their comments, blank
// lines and indentation here, which takes about 6 kB off an app's gzipped worker.

import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";

/** One that has a backtick or an interpolation may be more than a comment. */
const COMMENT = /(?<=^|;) *\/\/ [^`$\n]*$/gm;

export function minifyWgsl(folder: string): void {
  for (const name of readdirSync(folder, { recursive: true, encoding: "utf8" })) {
    if (!name.endsWith(".js")) continue;
    const path = join(folder, name);
    writeFileSync(path, readFileSync(path, "utf8").replace(COMMENT, "").replace(/^\s+/gm, ""));
  }
}
