// Gets llama.cpp's CPU build, which the tests of GGUF files run. A failure here is only reported: those tests then skip.

import { existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import { createCondaEnvironment, ROOT } from "./commands.ts";

const prefix = join(ROOT, ".cache", "llama.cpp");
if (process.platform === "linux" && !existsSync(join(prefix, "bin/llama-server"))) {
  rmSync(prefix, { recursive: true, force: true });
  if (!createCondaEnvironment(prefix, ["llama.cpp=9222=cpu*"])) rmSync(prefix, { recursive: true, force: true });
}
