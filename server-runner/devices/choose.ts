// Which cards a job may use, in three steps: number what Vulkan lists, keep what CUDA_VISIBLE_DEVICES shows, and of
// that take what --devices names. Nothing here touches the machine.

import { InputError } from "../../src/errors.ts";
import { counted } from "../cli/figures.ts";
import type { VulkanDevice } from "./vulkan-devices.ts";

export const NVIDIA = 0x10de;

export interface NumberedCard extends VulkanDevice {
  index: number;
}

/** Two drivers for one card may give it two UUIDs, but only one address. */
export function isSameCard(a: VulkanDevice, b: VulkanDevice): boolean {
  return a.pci && b.pci ? a.pci === b.pci : a.uuid === b.uuid;
}

/** Each card once. NVIDIA's come first and in PCI order, which gives them the indices that nvidia-smi does. */
export function numberCards(devices: VulkanDevice[]): NumberedCard[] {
  const group = ({ kind, vendor }: VulkanDevice): number => (kind === "integrated" ? 2 : vendor === NVIDIA ? 0 : 1);
  const address = ({ pci = "", uuid }: VulkanDevice): string => pci.padStart(16, "0") + uuid;
  return devices
    .filter(({ kind }) => kind !== "software")
    .filter((card, place, cards) => cards.findIndex((other) => isSameCard(card, other)) === place)
    .sort((a, b) => group(a) - group(b) || (address(a) < address(b) ? -1 : 1))
    .map((card, index) => ({ ...card, index }));
}

/** Whether this value of CUDA_VISIBLE_DEVICES asks for no card at all. */
export function hidesAll(setting: string | undefined): boolean {
  return setting !== undefined && /^\s*(-\d+\s*(,.*)?)?$/.test(setting);
}

export function refuseMig(setting = ""): void {
  if (!/MIG-/i.test(setting)) return;
  throw new InputError(
    `CUDA_VISIBLE_DEVICES=${setting} names a MIG instance, which Vulkan cannot use. Ask for a whole card with MIG off.`,
  );
}

/** The cards that this value of CUDA_VISIBLE_DEVICES shows, in its order. */
export function visibleCards(cards: NumberedCard[], setting: string | undefined): NumberedCard[] {
  if (setting === undefined) return cards;
  refuseMig(setting);
  const visible: NumberedCard[] = [];
  for (const name of setting.split(",").map((part) => part.trim())) {
    const card = findCard(withoutIntegrated(cards), name);
    if (!card) break; // As in CUDA, an entry that names no card ends the list.
    if (visible.includes(card)) throw new InputError(`CUDA_VISIBLE_DEVICES=${setting} names card ${card.index} twice.`);
    visible.push(card);
  }
  return visible;
}

/** The cards for a machine's ranks, in their order. Empty means a software adapter. */
export function chooseCards(cards: NumberedCard[], setting?: string, devices?: string[]): NumberedCard[] {
  const visible = visibleCards(cards, setting);
  if (visible.length === 0 && cards.length > 0 && !hidesAll(setting)) {
    throw new InputError(
      `CUDA_VISIBLE_DEVICES=${setting} names no card: Vulkan shows ${counted(cards.length, "card")}, numbered from 0. ` +
        "`runner gpus` lists them.",
    );
  }
  if (!devices) return withoutIntegrated(visible);
  return devices.map((name) => {
    const card = findCard(visible, name);
    if (card) return card;
    const source = setting === undefined ? "this machine has" : `CUDA_VISIBLE_DEVICES=${setting} leaves`;
    throw new InputError(
      `--devices ${name} names no single card: ${source} ${counted(visible.length, "card")}, and --devices counts ` +
        "them from 0. `runner gpus` lists them.",
    );
  });
}

/** An integrated GPU beside discrete ones would hold every step back. */
function withoutIntegrated(cards: NumberedCard[]): NumberedCard[] {
  const discrete = cards.filter(({ kind }) => kind === "discrete");
  return discrete.length > 0 ? discrete : cards;
}

/** By its place in the list, or by a start of its UUID that no other card shares. */
function findCard(cards: NumberedCard[], name: string): NumberedCard | undefined {
  if (/^\d+$/.test(name)) return cards[Number(name)];
  const matches = cards.filter(({ uuid }) => uuid.toLowerCase().startsWith(name.toLowerCase()));
  return /^GPU-./i.test(name) && matches.length === 1 ? matches[0] : undefined;
}
