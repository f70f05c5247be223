// Installs the clients of `--report-to` that the arguments name, each in an environment of its own.

import { join } from "node:path";
import { ROOT } from "./commands.ts";
import { installPython } from "./python-environment.ts";

const VERSIONS: Record<string, string> = { wandb: "0.32.0", trackio: "0.47.0" };

for (const name of process.argv.slice(2)) installPython(join(ROOT, ".cache", name), [`${name}==${VERSIONS[name]}`]);
