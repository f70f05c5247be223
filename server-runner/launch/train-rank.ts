// One rank's part in a run: take a card, check that there is room, and train. A single GPU is a world of one rank.

import { hostname } from "node:os";
import { type Collective, onAllRanks, Ranks } from "../../src/gpu/index.ts";
import type { Host } from "../../src/io/index.ts";
import { resolveRun, trainOn } from "../../src/runs/index.ts";
import { loadTask } from "../cli/task-file.ts";
import { tell } from "../cli/terminal.ts";
import { type RunSettings, trainerSettings } from "../cli/train-flags.ts";
import { checkCards, claimCard } from "../devices/claim.ts";
import { driversPassedOver, trustKernels } from "../devices/dawn.ts";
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
  // One rank takes its card as late as it can, so that bad input is found where there is no adapter.
  let taken = collective.size > 1 ? await takeCards(place, settings) : undefined;
  let layout: Layout | undefined;
  const host: Host = {
    ...base,
    collective,
    lock: (folder) => lockWriting(folder, { signal, onWait: tell }),
    async openDevice() {
      taken ??= await takeCards(place, settings);
      return base.openDevice();
    },
    async checkRoom(plan, folder) {
      const { config } = await resolveRun(base, options, task);
      const { cards } = taken as Taken;
      layout = { ranks: cards, transport, zero: config.zero };
      const { host, uuid, index, name, freeBytes } = cards[collective.rank];
      const sharers = cards.filter((card) => card.host === host && card.uuid === uuid).length;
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
  readonly cards: Layout["ranks"];
  readonly notes: string[];
}

async function takeCards({ collective, localRank, localSize }: Place, settings: RunSettings): Promise<Taken> {
  const { devices, oversubscribe } = settings;
  const ranks = new Ranks(collective);
  const card = await ranks.together(() => claimCard({ localRank, localSize, devices, oversubscribe }));
  const cards = await ranks.gather({ ...card, host: hostname() });
  try {
    return { cards, notes: [...driversPassedOver(), ...checkCards(cards, { oversubscribe })] };
  } catch (error) {
    throw error instanceof Error ? onAllRanks(error) : error;
  }
}
