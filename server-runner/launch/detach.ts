// `--detach`: the same command line starts again in a session of its own, where no terminal can reach it. The first
// process shows what it prints until its checks have passed or it has ended.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { constants } from "node:os";
import { join } from "node:path";
import { commandLine, quoted, tell } from "../cli/terminal.ts";

const MARK = "SHADERGRAD_DETACHED";
/** Ends the output that is shown. No message holds it, since control characters are spelled out. */
const PASSED = "\0";

/** Whether this is the second process. */
export const isDetached = process.env[MARK] !== undefined;
delete process.env[MARK];

/** Resolves to the exit code for the first process. */
export async function detach(): Promise<number> {
  const child = spawn(process.execPath, [...process.execArgv, ...process.argv.slice(1)], {
    detached: true,
    stdio: ["ignore", "pipe", "pipe"],
    env: { ...process.env, [MARK]: "1" },
  });
  for (const signal of ["SIGINT", "SIGTERM"] as const) process.on(signal, () => child.kill(signal));
  child.stdout.on("data", (bytes) => process.stdout.write(bytes));
  const passed = new Promise<number>((resolve) => {
    child.stderr.setEncoding("utf8").on("data", (text: string) => {
      process.stderr.write(text.split(PASSED)[0]);
      if (!text.includes(PASSED)) return;
      for (const stream of [child.stdout, child.stderr]) stream.destroy();
      child.unref();
      resolve(0);
    });
  });
  const ended = once(child, "close").then(([code, signal]) => code ?? 128 + constants.signals[signal as "SIGKILL"]);
  return Promise.race([passed, ended]);
}

/** In the second process, lets the first one return. */
export function leaveTerminal(out: string): void {
  tell(
    `The run goes on in the background, with process id ${process.pid}.\n` +
      `To watch: ${commandLine("status", out)}, or tail -f ${quoted(join(out, "train.log"))}\n` +
      `To stop: ${commandLine("stop", out)}`,
  );
  process.stderr.write(PASSED);
}
