// Runs TypeScript in a process of its own, under a cap on memory and time: for input that, unchecked, would hang
// the tests or fill the machine. Time is processor time, so a busy machine fails nothing.

import { runInChild } from "./child-process.ts";

interface Caps {
  /** For the JavaScript heap, and for the resident size, which counts typed arrays too. Node itself takes 100. */
  megabytes?: number;
  cpuSeconds?: number;
}

/** A thread of its own, since the main one may be stuck in a loop. */
const watcher = (megabytes: number, cpuSeconds: number): string => `
  const { writeSync } = require("node:fs");
  setInterval(() => {
    const { user, system } = process.cpuUsage();
    const over = process.memoryUsage.rss() > ${megabytes} * 2 ** 20 ? "memory" : user + system > ${cpuSeconds}e6 && "time";
    if (!over) return;
    writeSync(2, "Over the cap on " + over + ".");
    process.kill(process.pid, "SIGKILL");
  }, 10);`;

/**
 * What `source` printed. Throws if it failed or passed a cap. Its imports start at the project's root, and it can
 * call `await refusal(() => ...)`, which prints the message of the InputError that the function must throw.
 */
export function runCapped(source: string, { megabytes = 512, cpuSeconds = 20 }: Caps = {}): string {
  const prelude = `
    import { Worker as Watcher } from "node:worker_threads";
    const watching = new Watcher(${JSON.stringify(watcher(megabytes, cpuSeconds))}, { eval: true, execArgv: [] });
    await new Promise((resolve) => watching.once("online", resolve));
    watching.unref();
    async function refusal(work) {
      try {
        await work();
      } catch (error) {
        if (error.name !== "InputError") throw error;
        return console.log(error.message.replaceAll("\\n", " "));
      }
      throw new Error("It was not refused: " + work);
    }`;
  const options = { nodeFlags: [`--max-old-space-size=${megabytes}`] };
  const { status, signal, stdout, stderr } = runInChild(`${prelude}\n${source}`, options);
  if (status !== 0) throw new Error(`The process ended with ${signal ?? status}.\n${stdout}\n${stderr.slice(-4000)}`);
  return stdout.trimEnd();
}
