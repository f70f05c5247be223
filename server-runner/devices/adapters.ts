// The survey behind `runner gpus`: every adapter that Dawn accepts on this machine, and what is missing.

import { mayHaveGpu, tryDawn, trySoftware } from "./dawn.ts";
import { adviceOnGpus } from "./pci-devices.ts";
import { driverSetting, HOW_TO_INSTALL, SOFTWARE_ADAPTERS, type SoftwareAdapter } from "./vulkan.ts";
import { vulkanDevices } from "./vulkan-devices.ts";

export interface AdapterSummary {
  name: string;
  kind: "gpu" | "software";
  /** What the driver calls it, if the system's drivers list it. */
  driverName?: string;
  /** The value of `SHADERGRAD_ADAPTER` that selects it, if one does. */
  selector?: SoftwareAdapter;
  features: string[];
  /** In bytes. */
  largestBinding: number;
}

export interface AdapterSurvey {
  /** GPUs first. Identical ones are listed once, since Dawn cannot tell them apart. */
  adapters: AdapterSummary[];
  /** One message for each thing that was not found, with how to install it. */
  missing: string[];
}

/** Creates no device. */
export async function listAdapters(): Promise<AdapterSurvey> {
  let system = mayHaveGpu(await vulkanDevices()) ? await systemAdapters() : undefined;
  const adapters = system?.filter(({ kind }) => kind === "gpu") ?? [];
  const missing: string[] = [];
  if (adapters.length === 0) {
    const setting = driverSetting();
    missing.push(setting ? `${setting} shows no GPU. Unset it to try every driver.` : adviceOnGpus());
  }
  for (const selector of SOFTWARE_ADAPTERS) {
    const { attempt, failures } = await trySoftware(selector);
    if (attempt?.adapter) adapters.push({ ...summarize(attempt.adapter), selector });
    else if (process.platform === "linux") missing.push(...failures, HOW_TO_INSTALL[selector]);
  }
  system ??= await systemAdapters();
  const others = system.filter(({ kind, name }) => kind === "software" && !adapters.some((seen) => seen.name === name));
  return { adapters: [...adapters, ...others], missing };
}

async function systemAdapters(): Promise<AdapterSummary[]> {
  // WebGPU cannot enumerate adapters, but Dawn lists them all when it is asked for one that does not exist.
  const { complaint } = await tryDawn({ name: "(list the adapters)" });
  const summaries: AdapterSummary[] = [];
  const listed = complaint.matchAll(/backend: '(?:vulkan|metal|d3d12)', name: '(.*)'/g);
  for (const name of new Set([...listed].map(([, name]) => name))) {
    const { adapter } = await tryDawn({ name });
    if (adapter) summaries.push({ ...summarize(adapter), driverName: name });
  }
  return summaries;
}

function summarize({ info, features, limits }: GPUAdapter): AdapterSummary {
  return {
    name: adapterName(info),
    kind: info.isFallbackAdapter ? "software" : "gpu",
    features: [...features].sort(),
    largestBinding: limits.maxStorageBufferBindingSize,
  };
}

/** Dawn gives the device as a slug ("nvidia-h100-80gb-hbm3") and describes its driver. */
export function adapterName({ device, description }: GPUAdapterInfo): string {
  return `${device.replace(/-+$/, "")} (${description})`;
}
