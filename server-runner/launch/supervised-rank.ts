// The program that a supervisor starts for each GPU. Its arguments are the run's settings.

import { GpuError } from "../../src/errors.ts";
import { failureOf } from "../cli/failure.ts";
import { watchOutput } from "../cli/terminal.ts";
import type { RunSettings } from "../cli/train-flags.ts";
import { encodeReport } from "../distributed/job.ts";
import { type Joined, joinRanks } from "../distributed/join.ts";
import { decode, encode, type RankMessage } from "./rank-messages.ts";
import { keepHandlersUntilGone, rankStopper } from "./signals.ts";
import { trainRank } from "./train-rank.ts";

const { signal } = rankStopper();
const settings = decode<RunSettings>(process.argv.slice(2).join(""));
let joined: Joined | undefined;

function send(message: RankMessage): Promise<void> {
  const report = encodeReport({ type: "message", rank: joined?.collective.rank ?? 0, text: encode(message) });
  return new Promise((resolve) => process.stdout.write(report, () => resolve()));
}

watchOutput();
try {
  joined = (await joinRanks(settings)) as Joined;
  await trainRank(joined, settings, signal, (event) => send({ event }));
} catch (error) {
  const failure = failureOf(error, joined?.collective);
  const lostGpu = error instanceof GpuError && error.reason === "lost";
  if (failure.text) await send({ failure, lostGpu });
  process.exitCode = failure.exitCode;
} finally {
  await joined?.close();
  keepHandlersUntilGone();
}
