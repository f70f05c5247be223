// One card for each rank. The launcher counts the cards, each rank claims one, and the ranks then compare what they
// got. Only that last step can find a shared card for certain, since Slurm may show every rank a different "card 0".

import { z } from "zod";
import { GpuError, InputError } from "../../src/errors.ts";
import { optionsOf, TYPES } from "../../src/runs/index.ts";
import { counted } from "../cli/figures.ts";
import { adapterName } from "./adapters.ts";
import { chooseCards, hidesAll, type NumberedCard, numberCards, refuseMig } from "./choose.ts";
import { forcedAdapter, startDawn, tryDawn } from "./dawn.ts";
import { adviceOnUnseenCard } from "./pci-devices.ts";
import { pinCard } from "./pin.ts";
import { driverSetting } from "./vulkan.ts";
import { type VulkanDevice, vulkanDevices } from "./vulkan-devices.ts";

const option = optionsOf("Job");

/** In a config file, `devices: [0, 1]` holds numbers. */
const asText = (value: unknown): unknown[] =>
  [value].flat().map((item) => (typeof item === "number" ? `${item}` : item));

export const CARD_FLAGS = z.object({
  devices: option({ ...TYPES.names, schema: z.preprocess(asText, TYPES.names.schema) }, undefined, {
    help: "The cards to use on each machine, by their index or UUID in `runner gpus`",
    placeholder: "N,...",
  }),
  oversubscribe: option(TYPES.flag, false, "Lets several ranks share a card"),
});

export interface CardRequest {
  /** This rank's place among the ranks of its machine, and their number. */
  localRank: number;
  localSize: number;
  devices?: string[];
  oversubscribe?: boolean;
}

export interface Card {
  name: string;
  /** Absent for a software adapter, and on macOS and Windows. */
  uuid?: string;
  /** As `runner gpus` numbers it. */
  index: number;
  software: boolean;
  /** Absent for a software adapter, and on macOS and Windows. */
  freeBytes?: number;
}

/** Starts Dawn on this rank's card, but makes no device. Call it once, before anything opens one. */
export async function claimCard(request: CardRequest): Promise<Card> {
  const { cards, shown } = await usableCards(request);
  if (cards.length > 0) {
    const card = cards[request.localRank % cards.length];
    const { name, uuid, index, freeBytes } = card;
    const pin = await pinCard(card, shown);
    // A laptop whose integrated GPU is too old for WebGPU trains as a machine with none does.
    const isOptional = card.kind === "integrated" && !request.devices;
    if (!isOptional || (await tryDawn(pin)).adapter) {
      await startDawn(pin);
      return { name, uuid, index, software: false, freeBytes };
    }
  }
  const adapter = await (await startDawn()).requestAdapter();
  if (!adapter) throw new GpuError("The adapter is no longer there.");
  return { name: adapterName(adapter.info), index: 0, software: adapter.info.isFallbackAdapter };
}

/** Throws if this machine has too few cards for `localSize` ranks. Does not start Dawn. */
export async function checkCardCount(request: Omit<CardRequest, "localRank">): Promise<void> {
  const { localSize, devices, oversubscribe } = request;
  const { cards } = await usableCards(request);
  const count = new Set(cards.slice(0, localSize)).size;
  if (count === 0 || count === localSize || oversubscribe) return;
  const setting = process.env.CUDA_VISIBLE_DEVICES;
  const machine = setting === undefined ? "this machine has" : `CUDA_VISIBLE_DEVICES=${setting} leaves`;
  throw new InputError(
    `${localSize} ranks need ${localSize} cards, but ${devices ? "--devices gives them" : machine} ${count}. ` +
      "Lower --gpus, or let ranks share a card with --oversubscribe. `runner gpus` lists the cards.",
  );
}

/** Takes every rank's card, in the order of the ranks. Throws if two share one, and otherwise gives notes. */
export function checkCards(
  cards: (Card & { host: string })[],
  { oversubscribe }: { oversubscribe?: boolean },
): string[] {
  // Mesa makes a UUID from the PCI address, so cards of different machines may have the same one.
  const ranksOf = new Map<string, number[]>();
  for (const [rank, { host, uuid, software }] of cards.entries()) {
    const key = JSON.stringify([host, uuid, software]);
    ranksOf.set(key, [...(ranksOf.get(key) ?? []), rank]);
  }
  const notes: string[] = [];
  for (const ranks of ranksOf.values()) {
    const { host, name, uuid, index, software } = cards[ranks[0]];
    if (software && cards.some((card) => !card.software)) {
      notes.push(`${host} has only a software adapter, and the ranks with cards will wait for it at every step.`);
    }
    if (ranks.length === 1) continue;
    const sharing = `Ranks ${ranks.join(", ")} share card ${index} of ${host} (${uuid ?? name})`;
    if (software) notes.push(`${counted(ranks.length, "rank")} share a software adapter, and so the CPU, on ${host}.`);
    else if (oversubscribe) notes.push(`${sharing}, its memory and its time.`);
    else {
      throw new InputError(
        `${sharing}. Start no more ranks on a machine than it has cards, or allow this with --oversubscribe.`,
      );
    }
  }
  return notes;
}

/** The cards that the job may use here, and all that Vulkan shows. With no cards, the choice is left to Dawn. */
async function usableCards(
  request: Omit<CardRequest, "localRank">,
): Promise<{ cards: NumberedCard[]; shown: VulkanDevice[] }> {
  const { localSize, devices, oversubscribe } = request;
  if (process.platform !== "linux") {
    const limit = "On macOS and Windows the runner uses one GPU, which the system chooses.";
    if (devices?.some((name) => name !== "0")) throw new InputError(`${limit} Leave out --devices.`);
    if (localSize > 1 && !oversubscribe) {
      throw new InputError(`${limit} Use --gpus 1, or let ${localSize} ranks share it with --oversubscribe.`);
    }
  }
  if (process.platform !== "linux" || forcedAdapter()) return { cards: [], shown: [] };

  delete process.env.DISPLAY; // For good, since the driver may read it again when it makes a device.
  const setting = process.env.CUDA_VISIBLE_DEVICES;
  refuseMig(setting);
  const shown = await vulkanDevices();
  const all = numberCards(shown);
  const isOnPurpose = hidesAll(setting) || namesOnlySoftware(driverSetting()) || (devices && all.length > 0);
  const advice = isOnPurpose ? undefined : adviceOnUnseenCard(all);
  if (advice) {
    const drivers = driverSetting() ? `Vulkan is held to the drivers in ${driverSetting()}.` : [];
    const instead = "To train on the CPU on purpose, set CUDA_VISIBLE_DEVICES=-1.";
    const integrated = all.length > 0 ? `To train on ${all[0].name}, add --devices 0.` : [];
    throw new GpuError([advice, drivers, instead, integrated].flat().join("\n"));
  }
  return { cards: chooseCards(all, setting, devices), shown };
}

function namesOnlySoftware(drivers: string | undefined): boolean {
  return drivers?.split(":").every((path) => /lvp_icd|swiftshader/.test(path)) ?? false;
}
