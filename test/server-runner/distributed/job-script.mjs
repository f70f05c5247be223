// A job with no GPU. Started plainly it is the launcher, and it starts itself as the ranks, which play a scene.

import { setTimeout as sleep } from "node:timers/promises";
import { tell } from "../../../dist/server-runner/cli/terminal.js";
import { joinRanks } from "../../../dist/server-runner/distributed/join.js";
import { noteProgress } from "../../../dist/server-runner/distributed/progress.js";
import { startRanks } from "../../../dist/server-runner/distributed/start.js";
import { keepHandlersUntilGone, Stopped, stopSignal } from "../../../dist/server-runner/launch/signals.js";
import { Ranks } from "../../../dist/src/gpu/distributed/ranks.js";
import { checkArithmetic } from "./arithmetic.mjs";

/** Steps until a rank is asked to stop. `onLast` is what the last rank does once all are under way. */
async function steps({ collective }, onLast) {
  const signal = stopSignal();
  const ranks = new Ranks(collective);
  const pids = await ranks.gather(process.pid);
  if (ranks.rank === 0) console.error(`Running as ${pids.join(" ")}.`);
  if (ranks.rank === ranks.size - 1) await onLast?.();
  while (!(await ranks.anyAborted(signal))) await sleep(20);
  if (signal.reason instanceof Stopped) process.exitCode = signal.reason.exitCode;
}

const SCENES = {
  async arithmetic({ collective, localRank, localSize }) {
    await checkArithmetic(collective);
    const places = await new Ranks(collective).gather(`${localRank}/${localSize}`);
    if (collective.rank === 0) console.log(places.join(" "));
  },
  async echo({ collective: { rank } }) {
    tell(`rank ${rank} is here`);
    if (rank === 0) console.log(JSON.stringify([process.cwd(), process.env.GREETING, ...process.argv.slice(3)]));
    process.exitCode = 2;
  },
  steps,
  /** The last rank holds so much memory that it is slow to die. */
  heavy: (joined) =>
    steps(joined, () => {
      globalThis.held = Buffer.alloc(2 ** 30, 1);
      console.error("Holding.");
    }),
  /** Work with no collective call in it, such as loading, which each rank must be told to give up. */
  async apart({ collective }) {
    const signal = stopSignal();
    if (collective.rank === 0) console.error(`Running as ${process.pid}.`);
    while (!signal.aborted) await sleep(20);
    process.exitCode = signal.reason.exitCode;
  },
  blocked: (joined) => steps(joined, () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0)),
  hung: (joined) => steps(joined, () => sleep(1e9)),
  quits: (joined) => steps(joined, () => process.exit(0)),
  throws: (joined) => steps(joined, () => Promise.reject(new Error("Out of memory"))),
  /** The second of two ranks fails while a call of its own is still under way. */
  async abandons({ collective }) {
    const call = collective.broadcast(new Uint8Array(8), 1 - collective.rank);
    if (collective.rank === 0) return call;
    call.catch(() => {});
    await sleep(100);
    process.exitCode = 1;
  },
  async slow({ collective }) {
    await new Ranks(collective).lead(async () => {
      for (let piece = 0; piece < 50; piece++) await sleep(100).then(noteProgress);
    });
  },
};

const { scene, ...settings } = JSON.parse(process.argv[2]);
const joined = await joinRanks(settings);
if (joined) {
  await SCENES[scene](joined);
  await joined.close();
  keepHandlersUntilGone();
} else {
  const job = startRanks({ ...settings, args: process.argv.slice(2) });
  process.on("SIGINT", () => job.stop("SIGINT")).on("SIGTERM", () => job.stop());
  process.on("SIGHUP", () => job.kill());
  const { code, message } = await job.ended;
  if (message) console.error(`Verdict: ${message}`);
  process.exitCode = code;
}
