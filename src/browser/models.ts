// "shadergrad/models" in a browser: a pretrained model as a module. It runs in the thread that calls it, which should be
// a worker, and sees the same stored folders and downloads as "shadergrad/browser".

import type { Device } from "../gpu/device.ts";
import { fromPretrainedOn, type PretrainedModel, type PretrainedOptions } from "../pretrained.ts";
import { BrowserHost } from "./host.ts";
import { withPicked } from "./picked.ts";

export type { Packed, PretrainedModel, PretrainedOptions, SampleOptions, SaveOptions } from "../pretrained.ts";

let host: BrowserHost | undefined;

/**
 * `model` is a Hub id, a folder or a run folder, or a LoRA adapter, which names its base. In a browser it may also be a
 * URL, or a folder's files.
 */
export async function fromPretrained(
  device: Device,
  model: string | readonly File[],
  options?: PretrainedOptions,
): Promise<PretrainedModel> {
  host ??= new BrowserHost();
  const picked = withPicked(host.store, { model });
  try {
    return await fromPretrainedOn(host, device, (picked.options as { model: string }).model, options);
  } finally {
    await picked.release();
  }
}
