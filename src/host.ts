// What a browser or a server must supply for a run.

import type { RowCache } from "./data/datasets/stored-rows.ts";
import type { Device } from "./gpu/device.ts";
import type { Collective } from "./gpu/distributed/collective.ts";
import type { FolderContent } from "./io/folders.ts";
import type { HubSettings } from "./io/hub/hub.ts";
import type { Store } from "./io/store.ts";
import type { Settings } from "./runs/config/config.ts";
import type { Reporter, RunPlan } from "./runs/events.ts";

export interface Host {
  readonly store: Store;
  /** Called once the inputs have been checked. The caller destroys the device. */
  openDevice(): Promise<Device>;
  /** The other ranks. All must see the same files, and only the first writes any. Default: there are none. */
  readonly collective?: Collective;
  /** The bytes that this process may take on the GPU, if the host can tell. In a dry run, `device` only plans. */
  gpuMemory?(device: Device): Promise<number | undefined>;
  /** Called on every rank before the first step. It throws if the GPU or the disk is too small for the plan. */
  checkRoom?(plan: RunPlan, config: Settings, folder: string): Promise<void>;
  /** The bytes of host memory that a checkpoint may take while it is written in the background. Default: training waits for each write. */
  spareMemory?(): number;
  /** Keeps other runs out of a folder, and resolves to the function that lets them in again. */
  lock?(folder: string): Promise<() => Promise<void>>;
  /** Each is opened on rank 0, once metrics.jsonl ends at the step from which the run goes on. It gets metrics and samples. */
  readonly reporters?: readonly ((folder: string, step: number) => Promise<Reporter>)[];
  /** Imports a JavaScript module that the user named. */
  importModule?(path: string): Promise<{ default?: unknown }>;
  /** The same path in a form that does not depend on the working directory. */
  absolute?(path: string): string;
  /** When a file or folder last changed, in milliseconds. */
  modified?(path: string): Promise<number>;
  /** How to reach models by name. Without it, a model must be in the store. */
  readonly hub?: HubSettings;
  /** A file of the store in which kernel choices are kept between runs. */
  readonly tuningCache?: string;
  /** Tokenizes the rows of fine-tuning on all cores, and keeps them on disk. Default: they are tokenized into memory. */
  readonly rowCache?: RowCache;
  /** Files here may be gone when a run resumes, as picked ones are after a reload. So a run keeps a copy of its inputs. */
  readonly keepsInputs?: boolean;
  /** A run reports all that precedes its first step, such as each shader that it compiles. That would clutter a log. */
  readonly showsPreparation?: boolean;
  /** Saves a model in one step, where a store may fill up midway. Otherwise an existing folder is filled. */
  readonly replaceFolder?: (folder: string, files: FolderContent) => Promise<void>;
}
