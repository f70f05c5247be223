// The memory that a run can plan for. WebGPU does not report it, so it comes from Vulkan or from the system.

import { freemem } from "node:os";
import { InputError } from "../../src/errors.ts";
import { chooseGpus, numberGpus } from "./choose.ts";
import { forcedAdapter } from "./dawn.ts";
import { vulkanDevices } from "./vulkan-devices.ts";

/** What a software adapter has. Under Slurm or Docker, the cgroup's limit may be less than the machine's memory. */
export function freeSystemMemory(): number {
  return Math.min(freemem(), process.constrainedMemory() || Infinity);
}

/** Of the first GPU that a job would take. Undefined if there is none, and on macOS and Windows. */
export async function freeGpuMemory(devices?: string[]): Promise<number | undefined> {
  if (process.platform !== "linux" || forcedAdapter()) return undefined;
  try {
    return chooseGpus(numberGpus(await vulkanDevices()), process.env.CUDA_VISIBLE_DEVICES, devices)[0]?.freeBytes;
  } catch (error) {
    // A dry run may name the GPUs of another machine.
    if (error instanceof InputError) return undefined;
    throw error;
  }
}
