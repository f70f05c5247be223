// The worker's side of "Speed".

import type { Context } from "../../../src/browser/internal.ts";
import { benchOn } from "../../../src/profiling/index.ts";

export function bench({ host, signal }: Context) {
  return benchOn(host, signal);
}
