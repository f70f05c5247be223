#!/usr/bin/env node
// The `runner` command: it runs program.ts, and turns a failure into a message and an exit code.

import { CommanderError } from "commander";
import { failureOf } from "./failure.ts";
import { buildProgram } from "./program.ts";
import { Stopped } from "./signals.ts";
import { tell, watchOutput } from "./terminal.ts";

/** Reports the failure, and gives the exit code. */
function fail(error: unknown): number {
  if (error instanceof CommanderError) return error.exitCode === 0 ? 0 : 2; // The help or the version was printed.
  if (error instanceof Stopped) return error.exitCode;
  const { text, exitCode } = failureOf(error);
  if (text) tell(text);
  return exitCode;
}

watchOutput();
try {
  await buildProgram().parseAsync();
} catch (error) {
  process.exitCode = fail(error);
}
