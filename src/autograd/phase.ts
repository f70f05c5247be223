// Generation has two phases, each with kernels of its own. *Prefill* reads a prompt, many tokens at a time. *Decode* adds
// one token to each sequence. In both, a row's result does not depend on the rows beside it.

import type { Phase } from "../kernels/matmul/matmul.ts";

let current: Phase | undefined;

/** Nothing while a training step or an evaluation is traced. */
export function currentPhase(): Phase | undefined {
  return current;
}

export function inPhase<T>(phase: Phase | undefined, trace: () => T): T {
  const before = current;
  current = phase;
  try {
    return trace();
  } finally {
    current = before;
  }
}
