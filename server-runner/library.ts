// "shadergrad" as Node sees it: the same library, with Dawn in the place of `navigator.gpu`.

import { type Device, type DeviceOptions, InputError, openDevice as openOn } from "../src/index.ts";
import { backOffDuring } from "./devices/polling-backoff.ts";
import { noteProgress, progressUntil } from "./distributed/progress.ts";

export * from "../src/index.ts";

/** Opens a GPU, or else a software adapter. */
export async function openDevice(options: DeviceOptions = {}): Promise<Device> {
  const gpuKernels = wantsGpuKernels();
  // Imported here, so that a server which only renders a page never loads native code.
  const gpu = options.gpu ?? (await (await import("./devices/dawn.ts")).startDawn());
  const device = await openOn({ gpuKernels, ...options, gpu });
  device.onCompile = progressUntil;
  device.onWait = (wait) => {
    // lavapipe compiles a shader only as it first runs it.
    if (device.capabilities.software) progressUntil(wait);
    else wait.then(noteProgress, () => {});
    // Sleeping would also slow the exchanges between ranks. With a real GPU there is a core to spare for polling.
    if (device.capabilities.software || device.ranks.size === 1) backOffDuring(wait);
  };
  return device;
}

function wantsGpuKernels(): boolean {
  const value = process.env.SHADERGRAD_KERNELS;
  if (!value || value.toLowerCase() === "gpu") return Boolean(value);
  throw new InputError(`SHADERGRAD_KERNELS is "${value}". Set it to gpu, or unset it.`);
}
