// One GPU for each rank. The launcher counts the GPUs, each rank claims one, and the ranks then compare what they
// got. Only that last step can find a shared GPU for certain, since Slurm may show every rank a different "GPU 0".
//
// To claim one, vulkan-devices.ts lists the machine's GPUs, choose.ts applies CUDA_VISIBLE_DEVICES and --devices, pin.ts
// hides the others behind a Vulkan layer (pin-layer.c, build-layer.ts), and dawn.ts starts WebGPU on the one that is
// left. With no GPU, vulkan.ts and browsers.ts find a software adapter, and pci-devices.ts says if a driver is missing.

import { z } from "zod";
import { GpuError, InputError } from "../../src/errors.ts";
import { optionsOf, TYPES } from "../../src/runs/index.ts";
import { counted } from "../cli/figures.ts";
import { adapterName } from "./adapters.ts";
import { chooseGpus, hidesAll, type NumberedGpu, numberGpus, refuseMig } from "./choose.ts";
import { forcedAdapter, startDawn, tryDawn } from "./dawn.ts";
import { adviceOnUnseenGpu } from "./pci-devices.ts";
import { pinGpu } from "./pin.ts";
import { driverSetting } from "./vulkan.ts";
import { type VulkanDevice, vulkanDevices } from "./vulkan-devices.ts";

const option = optionsOf("Job");

/** In a config file, `devices: [0, 1]` holds numbers. */
const asText = (value: unknown): unknown[] =>
  [value].flat().map((item) => (typeof item === "number" ? `${item}` : item));

export const GPU_FLAGS = z.object({
  devices: option({ ...TYPES.names, schema: z.preprocess(asText, TYPES.names.schema) }, undefined, {
    help: "The GPUs to use on each machine, by their index or UUID in `runner gpus`",
    placeholder: "N,...",
  }),
  oversubscribe: option(TYPES.flag, false, "Lets several ranks share a GPU"),
});

export interface GpuRequest {
  /** This rank's place among the ranks of its machine, and their number. */
  localRank: number;
  localSize: number;
  devices?: string[];
  oversubscribe?: boolean;
}

export interface ClaimedGpu {
  name: string;
  /** Absent for a software adapter, and on macOS and Windows. */
  uuid?: string;
  /** As `runner gpus` numbers it. */
  index: number;
  software: boolean;
  /** Absent for a software adapter, and on macOS and Windows. */
  freeBytes?: number;
}

/** Starts Dawn on this rank's GPU, but makes no device. Call it once, before anything opens one. */
export async function claimGpu(request: GpuRequest): Promise<ClaimedGpu> {
  const { gpus, shown } = await usableGpus(request);
  if (gpus.length > 0) {
    const gpu = gpus[request.localRank % gpus.length];
    const { name, uuid, index, freeBytes } = gpu;
    const pin = await pinGpu(gpu, shown);
    // A laptop whose integrated GPU is too old for WebGPU trains as a machine with none does.
    const isOptional = gpu.kind === "integrated" && !request.devices;
    if (!isOptional || (await tryDawn(pin)).adapter) {
      await startDawn(pin);
      return { name, uuid, index, software: false, freeBytes };
    }
  }
  const adapter = await (await startDawn()).requestAdapter();
  if (!adapter) throw new GpuError("The adapter is no longer there.");
  return { name: adapterName(adapter.info), index: 0, software: adapter.info.isFallbackAdapter };
}

/** This machine's GPUs, or 1 for a software adapter. Does not start Dawn. */
export async function countGpus(): Promise<number> {
  return Math.max(1, (await usableGpus({ localSize: 1 })).gpus.length);
}

/** Throws if this machine has too few GPUs for `localSize` ranks. Does not start Dawn. */
export async function checkGpuCount(request: Omit<GpuRequest, "localRank">): Promise<void> {
  const { localSize, devices, oversubscribe } = request;
  const { gpus } = await usableGpus(request);
  const count = new Set(gpus.slice(0, localSize)).size;
  if (count === 0 || count === localSize || oversubscribe) return;
  const setting = process.env.CUDA_VISIBLE_DEVICES;
  const machine = setting === undefined ? "this machine has" : `CUDA_VISIBLE_DEVICES=${setting} leaves`;
  throw new InputError(
    `${localSize} ranks need ${localSize} GPUs, but ${devices ? "--devices gives them" : machine} ${count}. ` +
      "Lower --gpus, or let ranks share a GPU with --oversubscribe. `runner gpus` lists the GPUs.",
  );
}

/** Takes every rank's GPU, in the order of the ranks. Throws if two share one, and otherwise gives notes. */
export function checkGpus(
  gpus: (ClaimedGpu & { host: string })[],
  { oversubscribe }: { oversubscribe?: boolean },
): string[] {
  // Mesa makes a UUID from the PCI address, so GPUs of different machines may have the same one.
  const ranksOf = new Map<string, number[]>();
  for (const [rank, { host, uuid, software }] of gpus.entries()) {
    const key = JSON.stringify([host, uuid, software]);
    ranksOf.set(key, [...(ranksOf.get(key) ?? []), rank]);
  }
  const notes: string[] = [];
  for (const ranks of ranksOf.values()) {
    const { host, name, uuid, index, software } = gpus[ranks[0]];
    if (software && gpus.some((gpu) => !gpu.software)) {
      notes.push(`${host} has only a software adapter, and the ranks with GPUs will wait for it at every step.`);
    }
    if (ranks.length === 1) continue;
    const sharing = `Ranks ${ranks.join(", ")} share GPU ${index} of ${host} (${uuid ?? name})`;
    if (software) notes.push(`${counted(ranks.length, "rank")} share a software adapter, and so the CPU, on ${host}.`);
    else if (oversubscribe) notes.push(`${sharing}, its memory and its time.`);
    else {
      throw new InputError(
        `${sharing}. Start no more ranks on a machine than it has GPUs, or allow this with --oversubscribe.`,
      );
    }
  }
  return notes;
}

/** The GPUs that the job may use here, and all that Vulkan shows. With no GPUs, the choice is left to Dawn. */
async function usableGpus(
  request: Omit<GpuRequest, "localRank">,
): Promise<{ gpus: NumberedGpu[]; shown: VulkanDevice[] }> {
  const { localSize, devices, oversubscribe } = request;
  if (process.platform !== "linux") {
    const limit = "On macOS and Windows the runner uses one GPU, which the system chooses.";
    if (devices?.some((name) => name !== "0")) throw new InputError(`${limit} Leave out --devices.`);
    if (localSize > 1 && !oversubscribe) {
      throw new InputError(`${limit} Use --gpus 1, or let ${localSize} ranks share it with --oversubscribe.`);
    }
  }
  if (process.platform !== "linux" || forcedAdapter()) return { gpus: [], shown: [] };

  delete process.env.DISPLAY; // For good, since the driver may read it again when it makes a device.
  const setting = process.env.CUDA_VISIBLE_DEVICES;
  refuseMig(setting);
  const shown = await vulkanDevices();
  const all = numberGpus(shown);
  const isOnPurpose = hidesAll(setting) || namesOnlySoftware(driverSetting()) || (devices && all.length > 0);
  const advice = isOnPurpose ? undefined : adviceOnUnseenGpu(all);
  if (advice) {
    const drivers = driverSetting() ? `Vulkan is held to the drivers in ${driverSetting()}.` : [];
    const instead = "To train on the CPU on purpose, set CUDA_VISIBLE_DEVICES=-1.";
    const integrated = all.length > 0 ? `To train on ${all[0].name}, add --devices 0.` : [];
    throw new GpuError([advice, drivers, instead, integrated].flat().join("\n"));
  }
  return { gpus: chooseGpus(all, setting, devices), shown };
}

function namesOnlySoftware(drivers: string | undefined): boolean {
  return drivers?.split(":").every((path) => /lvp_icd|swiftshader/.test(path)) ?? false;
}
