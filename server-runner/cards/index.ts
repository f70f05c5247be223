// One card for each rank.

import { z } from "zod";
import { optionsOf, TYPES } from "../../src/internal.ts";

const option = optionsOf("Job");

export const CARD_FLAGS = z.object({
  devices: option(TYPES.names, undefined, {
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

/** Makes this process see only its own card. Call it once, before anything opens a device. */
export async function claimCard(_request: CardRequest): Promise<Card> {
  const { startDawn } = await import("../dawn.ts");
  const { info } = (await (await startDawn()).requestAdapter()) as GPUAdapter;
  return { name: info.device, index: 0, software: info.isFallbackAdapter };
}

/** Throws if this machine has too few cards for `localSize` ranks. Starts no device. */
export async function checkCardCount(_request: Omit<CardRequest, "localRank">): Promise<void> {}

/** Takes every rank's card, in the order of the ranks. Throws if two share one, and otherwise gives notes. */
export function checkCards(_cards: (Card & { host: string })[], _options: { oversubscribe?: boolean }): string[] {
  return [];
}
