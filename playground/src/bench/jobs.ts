// The worker's side of "Speed".

import type { Context } from "../../../src/browser/internal.ts";
import { benchOn } from "../../../src/internal.ts";

export function bench({ host, signal }: Context) {
  return benchOn(host, signal);
}
