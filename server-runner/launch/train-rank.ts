// One rank's part in a run: take a GPU, check that there is room, and train. A single GPU is a world of one rank.

import { hostname } from "node:os";
import { type Collective, onAllRanks, Ranks } from "../../src/gpu/index.ts";
import type { Host } from "../../src/host.ts";
import { trainOn } from "../../src/runs/index.ts";
import { loadTask } from "../cli/task-file.ts";
import { tell } from "../cli/terminal.ts";
import { type RunSettings, trainerSettings } from "../cli/train-flags.ts";
import { checkGpus, claimGpu } from "../devices/claim.ts";
import { driversPassedOver, trustKernels } from "../devices/dawn.ts";
import { freeSystemMemory } from "../devices/free-memory.ts";
import { noteProgress } from "../distributed/progress.ts";
import { nodeHost } from "../host/host.ts";
import { lockWriting } from "../host/run-lock.ts";
import type { Layout, RunEvent } from "../reporters/reporter.ts";
import { checkDisk, checkMemory } from "./room.ts";

export interface Place {
  readonly collective: Collective;
  readonly transport: string;
  /** This rank's number among those of its machine, and their count. */
  readonly localRank: number;
  readonly localSize: number;
}

/** Every rank trains, and the first hands its events to `handle`. Resolves to whether the run was stopped. */
export async function trainRank(
  place: Place,
  settings: RunSettings,
  signal: AbortSignal,
  handle?: (event: RunEvent) => Promise<void>,
): Promise<boolean> {
  const { collective, transport } = place;
  const options = trainerSettings(settings);
  const task = await new Ranks(collective).together(() => loadTask(settings));
  // A user's task may bring its own WGSL.
  if (!task) trustKernels();
  const base = nodeHost();
  // One rank takes its GPU as late as it can, so that bad input is found where there is no adapter.
  let taken = collective.size > 1 ? await takeGpus(place, settings) : undefined;
  let layout: Layout | undefined;
  const host: Host = {
    ...base,
    collective,
    lock: (folder) => lockWriting(folder, { signal, onWait: tell }),
    async openDevice() {
      taken ??= await takeGpus(place, settings);
      return base.openDevice();
    },
    async gpuMemory({ capabilities }) {
      const { gpus } = taken as Taken;
      const free = capabilities.software ? freeSystemMemory() : gpus[collective.rank].freeBytes;
      return free && free / sharersOf(gpus, collective.rank);
    },
    async checkRoom(plan, config, folder) {
      const { gpus } = taken as Taken;
      layout = { ranks: gpus, transport, zero: config.zero };
      const { host, index, name, freeBytes } = gpus[collective.rank];
      const sharers = sharersOf(gpus, collective.rank);
      if (freeBytes !== undefined) checkMemory(plan, config, `GPU ${index} (${name}) of ${host}`, freeBytes, sharers);
      if (collective.rank === 0) await checkDisk(plan, config, folder);
    },
  };

  let stopped = false;
  for await (const event of trainOn(host, { ...options, task: task ?? options.task, signal })) {
    noteProgress();
    stopped = event.type === "end" && event.status === "cancelled";
    if (collective.rank > 0 || !handle) continue;
    await handle(event.type === "start" ? { ...event, ...(layout as Layout) } : event);
    if (event.type === "start") for (const message of taken?.notes ?? []) await handle({ type: "note", message });
  }
  return stopped;
}

interface Taken {
  /** Every rank's, in their order. */
  readonly gpus: Layout["ranks"];
  readonly notes: string[];
}

/** The count of ranks on this rank's GPU. */
function sharersOf(gpus: Taken["gpus"], rank: number): number {
  return gpus.filter(({ host, uuid }) => host === gpus[rank].host && uuid === gpus[rank].uuid).length;
}

async function takeGpus({ collective, localRank, localSize }: Place, settings: RunSettings): Promise<Taken> {
  const { devices, oversubscribe } = settings;
  const ranks = new Ranks(collective);
  const gpu = await ranks.together(() => claimGpu({ localRank, localSize, devices, oversubscribe }));
  const gpus = await ranks.gather({ ...gpu, host: hostname() });
  try {
    return { gpus, notes: [...driversPassedOver(), ...checkGpus(gpus, { oversubscribe })] };
  } catch (error) {
    throw error instanceof Error ? onAllRanks(error) : error;
  }
}
