// "shadergrad" as Node sees it: the same library, with Dawn in the place of `navigator.gpu`.

import { type Device, type DeviceOptions, openDevice as openOn } from "../src/index.ts";
import { dozeDuring } from "./doze.ts";
import { noteProgress } from "./ranks/progress.ts";

export * from "../src/index.ts";

/** Opens a graphics card, or else a software adapter. */
export async function openDevice(options: DeviceOptions = {}): Promise<Device> {
  // Imported here, so that a server which only renders a page never loads native code.
  const gpu = options.gpu ?? (await (await import("./dawn.ts")).startDawn());
  const device = await openOn({ ...options, gpu });
  device.onWait = (wait) => {
    wait.then(noteProgress, () => {});
    // Sleeping would also slow the exchanges between ranks. With a real card there is a core to spare for polling.
    if (device.capabilities.software || device.ranks.size === 1) dozeDuring(wait);
  };
  return device;
}
