// A rank of a job that the user's own mpirun or srun started. It has no supervisor, so rank 0 does that work too.

import { InputError } from "../../src/errors.ts";
import { onAllRanks, Ranks, StoppedElsewhere } from "../../src/gpu/index.ts";
import { flagOf } from "../../src/runs/index.ts";
import { Failed, failureOf } from "../cli/failure.ts";
import type { TrainFlags } from "../cli/train-flags.ts";
import { type Joined, joinRanks } from "../distributed/join.ts";
import { manageRun } from "./manage-run.ts";
import { prepareRun } from "./prepare-run.ts";
import { Stopped } from "./signals.ts";
import { trainRank } from "./train-rank.ts";

export async function trainAsLaunched(flags: TrainFlags, stopper: AbortController): Promise<void> {
  const joined = (await joinRanks(flags)) as Joined;
  try {
    await takePart(joined, flags, stopper);
  } catch (error) {
    if (error instanceof StoppedElsewhere) throw new Stopped("another rank");
    throw error instanceof Stopped ? error : new Failed(failureOf(error, joined.collective));
  } finally {
    await joined.close();
  }
}

async function takePart(joined: Joined, flags: TrainFlags, stopper: AbortController): Promise<void> {
  const { signal } = stopper;
  const ranks = new Ranks(joined.collective, signal);
  checkFlags(flags, ranks.size);
  const settings = await ranks.lead(() => prepareRun({ ...flags, gpus: ranks.size }, signal));
  if (ranks.rank > 0) {
    await ranks.lead(async () => {}); // Until rank 0 has the lock, or has been refused.
    if (await trainRank(joined, settings, signal)) throw signal.reason ?? new Stopped("another rank");
    return;
  }
  let isAwaited = true;
  try {
    await manageRun(settings, stopper, async (handle) => {
      isAwaited = false;
      await ranks.lead(async () => {});
      await trainRank(joined, settings, signal, handle);
    });
  } catch (error) {
    if (isAwaited) await ranks.lead(() => Promise.reject(error));
    throw error;
  }
}

function checkFlags(flags: TrainFlags, size: number): void {
  const { gpus = size } = flags;
  const needy = (["detach", "maxRestarts"] as const).find((key) => flags[key]);
  const refuse = (problem: string): never => {
    throw onAllRanks(new InputError(problem));
  };
  if (gpus !== size) refuse(`--gpus is ${gpus}, but mpirun or srun started ${size} ranks. Leave out --gpus.`);
  if (needy) refuse(`${flagOf(needy)} needs the runner to start the ranks itself, without mpirun or srun.`);
}
