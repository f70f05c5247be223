// Installs PyTorch and transformers, the references of the parity tests.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { PARITY_ENVIRONMENT } from "../test/parity/python.ts";
import { ROOT } from "./commands.ts";
import { installPython } from "./python-environment.ts";

const lines = readFileSync(join(ROOT, "test/parity/requirements.txt"), "utf8").split(/\r?\n/);
installPython(
  PARITY_ENVIRONMENT,
  lines.filter((line) => line && !line.startsWith("#")),
);
