// How a failure becomes a message and an exit code.

import { GpuError, InputError } from "../../src/errors.ts";
import { type Collective, isOnAllRanks } from "../../src/gpu/index.ts";
import { withFlags } from "./with-flags.ts";

/** Plain data, so that a rank can hand it to the supervisor. */
export interface Failure {
  readonly text: string;
  readonly exitCode: number;
}

/** A failure whose message was already made, by a rank or for one. */
export class Failed extends Error {
  constructor(readonly failure: Failure) {
    super(failure.text);
  }
}

/**
 * Only a fault in the program itself shows a stack. Among several ranks, an error that all have is left to the first,
 * and has no text on the others. Any other names its rank.
 */
export function failureOf(error: unknown, among?: Collective): Failure {
  if (error instanceof Failed) return error.failure;
  const exitCode = error instanceof InputError ? 2 : 1;
  if (among?.rank && isOnAllRanks(error)) return { text: "", exitCode };
  const where = among && among.size > 1 && !isOnAllRanks(error) ? `On rank ${among.rank}: ` : "";
  if (!(error instanceof Error)) return { text: `Error: ${where}${error}`, exitCode };
  const isExpected = error instanceof InputError || error instanceof GpuError || error.cause;
  return { text: isExpected ? `Error: ${where}${withFlags(error.message)}` : `${where}${error.stack}`, exitCode };
}
