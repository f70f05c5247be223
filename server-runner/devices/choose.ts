// Which GPUs a job may use, in three steps: number what Vulkan lists, keep what CUDA_VISIBLE_DEVICES shows, and of
// that take what --devices names. Nothing here touches the machine.

import { InputError } from "../../src/errors.ts";
import { counted } from "../cli/figures.ts";
import type { VulkanDevice } from "./vulkan-devices.ts";

export const NVIDIA = 0x10de;

export interface NumberedGpu extends VulkanDevice {
  index: number;
}

/** Two drivers for one GPU may give it two UUIDs, but only one address. */
export function isSameGpu(a: VulkanDevice, b: VulkanDevice): boolean {
  return a.pci && b.pci ? a.pci === b.pci : a.uuid === b.uuid;
}

/** Each GPU once. NVIDIA's come first and in PCI order, which gives them the indices that nvidia-smi does. */
export function numberGpus(devices: VulkanDevice[]): NumberedGpu[] {
  const group = ({ kind, vendor }: VulkanDevice): number => (kind === "integrated" ? 2 : vendor === NVIDIA ? 0 : 1);
  const address = ({ pci = "", uuid }: VulkanDevice): string => pci.padStart(16, "0") + uuid;
  return devices
    .filter(({ kind }) => kind !== "software")
    .filter((gpu, place, gpus) => gpus.findIndex((other) => isSameGpu(gpu, other)) === place)
    .sort((a, b) => group(a) - group(b) || (address(a) < address(b) ? -1 : 1))
    .map((gpu, index) => ({ ...gpu, index }));
}

/** Whether this value of CUDA_VISIBLE_DEVICES asks for no GPU at all. */
export function hidesAll(setting: string | undefined): boolean {
  return setting !== undefined && /^\s*(-\d+\s*(,.*)?)?$/.test(setting);
}

export function refuseMig(setting = ""): void {
  if (!/MIG-/i.test(setting)) return;
  throw new InputError(
    `CUDA_VISIBLE_DEVICES=${setting} names a MIG instance, which Vulkan cannot use. Ask for a whole GPU with MIG off.`,
  );
}

/** The GPUs that this value of CUDA_VISIBLE_DEVICES shows, in its order. */
export function visibleGpus(gpus: NumberedGpu[], setting: string | undefined): NumberedGpu[] {
  if (setting === undefined) return gpus;
  refuseMig(setting);
  const visible: NumberedGpu[] = [];
  for (const name of setting.split(",").map((part) => part.trim())) {
    const gpu = findGpu(withoutIntegrated(gpus), name);
    if (!gpu) break; // As in CUDA, an entry that names no GPU ends the list.
    if (visible.includes(gpu)) throw new InputError(`CUDA_VISIBLE_DEVICES=${setting} names GPU ${gpu.index} twice.`);
    visible.push(gpu);
  }
  return visible;
}

/** The GPUs for a machine's ranks, in their order. Empty means a software adapter. */
export function chooseGpus(gpus: NumberedGpu[], setting?: string, devices?: string[]): NumberedGpu[] {
  const visible = visibleGpus(gpus, setting);
  if (visible.length === 0 && gpus.length > 0 && !hidesAll(setting)) {
    throw new InputError(
      `CUDA_VISIBLE_DEVICES=${setting} names no GPU: Vulkan shows ${counted(gpus.length, "GPU")}, numbered from 0. ` +
        "`runner gpus` lists them.",
    );
  }
  if (!devices) return withoutIntegrated(visible);
  return devices.map((name) => {
    const gpu = findGpu(visible, name);
    if (gpu) return gpu;
    const source = setting === undefined ? "this machine has" : `CUDA_VISIBLE_DEVICES=${setting} leaves`;
    throw new InputError(
      `--devices ${name} names no single GPU: ${source} ${counted(visible.length, "GPU")}, and --devices counts ` +
        "them from 0. `runner gpus` lists them.",
    );
  });
}

/** An integrated GPU beside discrete ones would hold every step back. */
function withoutIntegrated(gpus: NumberedGpu[]): NumberedGpu[] {
  const discrete = gpus.filter(({ kind }) => kind === "discrete");
  return discrete.length > 0 ? discrete : gpus;
}

/** By its place in the list, or by a start of its UUID that no other GPU shares. */
function findGpu(gpus: NumberedGpu[], name: string): NumberedGpu | undefined {
  if (/^\d+$/.test(name)) return gpus[Number(name)];
  const matches = gpus.filter(({ uuid }) => uuid.toLowerCase().startsWith(name.toLowerCase()));
  return /^GPU-./i.test(name) && matches.length === 1 ? matches[0] : undefined;
}
