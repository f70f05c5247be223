// The page's way to its worker: `worker.ask(job, args, signal)` for one result, and `worker.follow` for a stream.

import { Client } from "../../../src/browser/internal.ts";
import type { Jobs } from "./main.ts";

export const worker = new Client<Jobs>(
  () => new Worker(new URL("./main.ts", import.meta.url), { type: "module", name: "shadergrad" }),
);
