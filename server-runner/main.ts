#!/usr/bin/env node
// The `runner` command: it runs program.ts, and turns a failure into a message and an exit code.

import { CommanderError } from "commander";
import { failureOf } from "./cli/failure.ts";
import { buildProgram } from "./cli/program.ts";
import { tell, watchOutput } from "./cli/terminal.ts";
import { Stopped } from "./launch/signals.ts";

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
