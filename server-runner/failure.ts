// How a failure becomes a message and an exit code.

import { GpuError, InputError } from "../src/internal.ts";

/** Plain data, so that a rank can hand it to the supervisor. */
export interface Failure {
  readonly text: string;
  readonly exitCode: number;
}

/** A failure that was put into words in another process. */
export class Failed extends Error {
  constructor(readonly failure: Failure) {
    super(failure.text);
  }
}

/** Only a fault in the program itself shows a stack. */
export function failureOf(error: unknown): Failure {
  if (error instanceof Failed) return error.failure;
  if (!(error instanceof Error)) return { text: `Error: ${error}`, exitCode: 1 };
  const foreseen = error instanceof InputError || error instanceof GpuError || error.cause;
  return {
    text: foreseen ? `Error: ${error.message}` : String(error.stack),
    exitCode: error instanceof InputError ? 2 : 1,
  };
}
