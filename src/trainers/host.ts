// What a browser or a server must supply for a run.

import type { HubSettings } from "../formats/hub.ts";
import type { Store } from "../formats/store.ts";
import type { Device } from "../gpu/device.ts";

export interface Host {
  readonly store: Store;
  /** Called once the inputs have been checked. The caller destroys the device. */
  openDevice(): Promise<Device>;
  /** Keeps other runs out of a folder, and resolves to the function that lets them in again. */
  lock?(folder: string): Promise<() => Promise<void>>;
  /** The same path in a form that does not depend on the working directory. */
  absolute?(path: string): string;
  /** How to reach models by name. Without it, a model must be in the store. */
  readonly hub?: HubSettings;
  /** A file of the store in which kernel choices are kept between runs. */
  readonly tuningCache?: string;
  /** Files here may be gone when a run resumes, as picked ones are after a reload. So a run keeps a copy of its inputs. */
  readonly keepsInputs?: boolean;
}
