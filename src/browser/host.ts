// The browser's side of a run: files in the worker's memory, navigator.gpu, and a lock on the run folder.

import { InputError } from "../errors.ts";
import { type Device, openDevice } from "../gpu/device.ts";
import type { Host } from "../trainers/host.ts";
import { BrowserStore, DOWNLOADS } from "./store.ts";

export class BrowserHost implements Host {
  readonly store = new BrowserStore();
  readonly hub = { cache: DOWNLOADS };
  readonly tuningCache = ".cache/tuning.json";
  readonly #locked = new Set<string>();

  #device: Promise<Device> | undefined;

  /** Every run and model borrows one device, so each shader is compiled once. A lost device is replaced. */
  readonly openDevice = async (): Promise<Device> => {
    const usable = (device: Device): Device | Promise<Device> => (device.failure ? openDevice() : device);
    this.#device = this.#device?.then(usable, () => openDevice()) ?? openDevice();
    return (await this.#device).lend();
  };

  /** A URL resolves "." and ".." as the store does. */
  readonly absolute = (path: string): string => {
    const names = path.split("/").filter(Boolean).map(encodeURIComponent);
    return decodeURIComponent(new URL(`store:/${names.join("/")}`).pathname).replace(/(.)\/$/, "$1");
  };

  readonly lock = async (folder: string): Promise<() => Promise<void>> => {
    const key = this.absolute(folder);
    if (this.#locked.has(key)) {
      throw new InputError(`Another run is training in ${folder}. Stop it first, or choose another --out.`);
    }
    this.#locked.add(key);
    return async () => void this.#locked.delete(key);
  };
}
