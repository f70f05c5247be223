// Makes a process take itself for one on another machine.

import { syncBuiltinESMExports } from "node:module";
import os from "node:os";

os.hostname = () => "node-7";
syncBuiltinESMExports();
