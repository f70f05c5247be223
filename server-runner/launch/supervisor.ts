// The process that the user started, when the training goes on in others. It opens no GPU. It starts the ranks, hands on
// their events, tells them when to stop, and starts them again after a transient failure.

import { existsSync } from "node:fs";
import { extname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { Failed, type Failure } from "../cli/failure.ts";
import { showStatus, tell } from "../cli/terminal.ts";
import type { RunSettings } from "../cli/train-flags.ts";
import { checkGpuCount } from "../devices/claim.ts";
import { withPlainHostfile } from "../distributed/hostfile.ts";
import { isClean } from "../distributed/job.ts";
import { chooseMpi, startRanks } from "../distributed/start.ts";
import type { Handle } from "./manage-run.ts";
import { asArguments, decode, type RankMessage } from "./rank-messages.ts";

const RANK_PROGRAM = fileURLToPath(new URL(`supervised-rank${extname(import.meta.url)}`, import.meta.url));

/** A transient failure, such as a lost GPU or a killed rank, need not happen again after a restart. */
type Breakdown = Failure & { readonly isTransient: boolean };

export async function supervise(settings: RunSettings, signal: AbortSignal, handle: Handle): Promise<void> {
  chooseMpi(settings);
  if (!settings.hostfile) return runWithRestarts(settings, signal, handle);
  return withPlainHostfile(settings.hostfile, (hostfile) => runWithRestarts({ ...settings, hostfile }, signal, handle));
}

async function runWithRestarts(settings: RunSettings, signal: AbortSignal, handle: Handle): Promise<void> {
  const { out, gpus, hostfile, maxRestarts = 0, resume = "auto" } = settings;
  if (!hostfile) await checkGpuCount({ ...settings, localSize: gpus });
  // One rank has nobody to talk to, and so no use for MPI.
  const transport = gpus === 1 && !hostfile ? (settings.transport ?? "local") : settings.transport;
  for (let restarts = 0; !signal.aborted; restarts++) {
    // Wherever the run came from at first, it now goes on from its own folder.
    const isBegun = restarts > 0 && resume !== "auto" && existsSync(join(out, "run.json"));
    const breakdown = await runRanks({ ...settings, transport, resume: isBegun ? out : resume }, signal, handle);
    if (!breakdown) return;
    if (!breakdown.isTransient || restarts === maxRestarts || signal.aborted) throw new Failed(breakdown);
    showStatus("");
    tell(`${breakdown.text}\nRestarting from the last checkpoint (${restarts + 1} of ${maxRestarts}).`);
  }
}

/** Resolves once every rank is gone. */
async function runRanks(settings: RunSettings, signal: AbortSignal, handle: Handle): Promise<Breakdown | undefined> {
  const failures = new Map<number, Extract<RankMessage, { failure: Failure }>>();
  const stranded = new Set<number>();
  let handled = Promise.resolve();
  const ranks = startRanks({
    ...settings,
    count: settings.gpus,
    script: RANK_PROGRAM,
    args: asArguments(settings),
    onReport(report) {
      if (report.type === "stranded") stranded.add(report.rank);
      if (report.type !== "message") return;
      const message = decode<RankMessage>(report.text);
      if ("failure" in message) failures.set(report.rank, message);
      else handled = handled.then(() => handle(message.event));
      handled.catch(() => ranks.kill());
    },
  });
  const stop = (): void => ranks.stop();
  signal.addEventListener("abort", stop);
  const { code, message } = await ranks.ended;
  signal.removeEventListener("abort", stop);
  await handled;

  // A rank that has lost another fails too, but is not the cause.
  const cause = [...failures].find(([rank]) => !stranded.has(rank))?.[1];
  if (cause) return { ...cause.failure, isTransient: cause.lostGpu };
  if (isClean(code) && !message) return undefined;
  return { text: `Error: ${message ?? `The ranks ended with exit code ${code}.`}`, exitCode: 1, isTransient: true };
}
