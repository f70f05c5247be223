// The first SIGINT or SIGTERM asks the work to stop, so that a run can save. A second ends the process at once.

import { constants } from "node:os";

const SIGNALS = ["SIGINT", "SIGTERM"] as const;

/** Ctrl-C reaches npx as well as us, and npx forwards it. A signal this soon after the first is the same key press. */
const ECHO_MS = 500;

/** The reason of the aborted signal. */
export class Stopped extends Error {
  readonly exitCode: number;

  constructor(signal: (typeof SIGNALS)[number]) {
    super(`Stopped by ${signal}`);
    this.exitCode = 128 + constants.signals[signal];
  }
}

/** Until this is called, a signal ends the process as usual. */
export function stopSignal(): AbortSignal {
  const controller = new AbortController();
  function stop(name: (typeof SIGNALS)[number]): void {
    if (controller.signal.aborted) return;
    controller.abort(new Stopped(name));
    // With no listener the system ends the process, even while JavaScript is busy or a driver hangs.
    setTimeout(() => {
      for (const signal of SIGNALS) process.off(signal, stop);
    }, ECHO_MS).unref();
  }
  for (const signal of SIGNALS) process.on(signal, stop);
  return controller.signal;
}
