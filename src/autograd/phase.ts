// Generation has two phases, each with kernels of its own. *Prefill* reads a prompt, many tokens at a time. *Decode*
// adds one token to each sequence. Both are batch-invariant: a row's result does not depend on the other rows.

import type { Phase } from "../kernels/matmul/matmul.ts";
import { Context } from "./context.ts";

const phase = new Context<Phase | undefined>(undefined);

/** Undefined while a training step or an evaluation is traced. */
export function currentPhase(): Phase | undefined {
  return phase.value;
}

export function inPhase<T>(inner: Phase | undefined, trace: () => T): T {
  return phase.with(inner, trace);
}
