// Gets Firefox and its WebDriver server. A failure here is only reported. Their test then skips, or in CI fails.

import { existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import { createCondaEnvironment, ROOT } from "./commands.ts";

const prefix = join(ROOT, ".cache", "firefox");
if (process.platform === "linux" && !existsSync(join(prefix, "bin/geckodriver"))) {
  rmSync(prefix, { recursive: true, force: true });
  if (!createCondaEnvironment(prefix, ["firefox=157", "geckodriver"])) rmSync(prefix, { recursive: true, force: true });
}
