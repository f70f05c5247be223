// The first SIGINT or SIGTERM asks the work to stop, so that a run can save. A second ends the process at once.

import { constants } from "node:os";
import { Worker } from "node:worker_threads";

const SIGNALS = ["SIGINT", "SIGTERM"] as const;
/** What Slurm sends ahead of a job's end, with `--signal`. Left alone, SIGUSR1 would open Node's debugging port. */
const WARNINGS = process.platform === "win32" ? [] : (["SIGUSR1", "SIGUSR2"] as const);

/** Ctrl-C reaches npx as well as us, and npx forwards it. A signal this soon after the first is the same key press. */
const ECHO_MS = 500;

/**
 * Node calls a signal's listeners on the main thread, so while that is busy, as in a slow regular expression, it hears
 * of no Ctrl-C. A worker thread can have no listener, but `breakOnSigint` interrupts it instead. This one reports the
 * first Ctrl-C, and ends the process at the second. The outer `catching` keeps the handler in place for an echo.
 */
const SIGINT_THREAD = `
  const { parentPort } = require("node:worker_threads");
  const { runInThisContext } = require("node:vm");
  const sleep = () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
  let first, isSecond;
  function catching(work) {
    while (!isSecond) {
      try {
        globalThis.work = work;
        runInThisContext("work()", { breakOnSigint: true });
      } catch {
        first ??= Date.now();
        isSecond = Date.now() - first > ${ECHO_MS};
        parentPort.postMessage("SIGINT");
      }
    }
  }
  catching(() => catching(sleep));
  process.kill(process.pid, "SIGINT");
`;

/** The reason of the aborted signal. Every stop but Ctrl-C exits as SIGTERM does. */
export class Stopped extends Error {
  readonly exitCode: number;

  constructor(readonly by: string) {
    super(`Stopped by ${by}`);
    this.exitCode = 128 + constants.signals[by === "SIGINT" ? by : "SIGTERM"];
  }
}

/** Until this is called, a signal ends the process as usual. */
export function stopSignal(controller = new AbortController()): AbortSignal {
  function stop(name: (typeof SIGNALS)[number]): void {
    controller.abort(new Stopped(name));
    // With no listener the system ends the process, even while JavaScript is busy or a driver hangs.
    setTimeout(() => {
      for (const signal of SIGNALS) process.off(signal, stop);
    }, ECHO_MS).unref();
  }
  for (const signal of SIGNALS) process.on(signal, stop);
  new Worker(SIGINT_THREAD, { eval: true, execArgv: [], env: {} })
    .on("message", () => process.emit("SIGINT", "SIGINT"))
    .unref();
  return controller.signal;
}

/** A run also stops on SIGUSR1 or SIGUSR2, which never kill it however often they come, and ignores SIGHUP. */
export function runStopper(): AbortController {
  const controller = patientStopper(WARNINGS);
  stopSignal(controller);
  return controller;
}

/** A supervised rank may get one stop twice: from Slurm and from its supervisor. It dies with the supervisor anyway. */
export function rankStopper(): AbortController {
  return patientStopper([...SIGNALS, ...WARNINGS]);
}

/**
 * When Node ends by itself, it drops its signal handlers and then takes a while to free everything. A late stop would
 * kill the process there, and a run that has saved would count as failed. `process.exit` keeps the handlers, so it is
 * called after all other exit handlers. Call this when the work is done: earlier, it could hide Node's exit code for
 * an `await` that never settles.
 */
export function keepHandlersUntilGone(): void {
  process.once("beforeExit", () => process.once("exit", () => process.exit()));
}

function patientStopper(signals: readonly NodeJS.Signals[]): AbortController {
  const controller = new AbortController();
  for (const signal of signals) process.on(signal, () => controller.abort(new Stopped(signal)));
  process.on("SIGHUP", () => {});
  return controller;
}
