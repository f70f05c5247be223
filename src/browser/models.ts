// "shadergrad/models" in a browser: a pretrained model as a module. It runs in the thread that calls it, which should be
// a worker, and sees the same stored folders and downloads as "shadergrad/browser".

import type { Device } from "../gpu/device.ts";
import { fromPretrainedOn, type PretrainedModel, type PretrainedOptions } from "../pretrained.ts";
import { BrowserHost } from "./host.ts";

export type { Packed, PretrainedModel, PretrainedOptions, SampleOptions, SaveOptions } from "../pretrained.ts";

let host: BrowserHost | undefined;

/** `model` is a Hub id, a folder or a run folder, or a LoRA adapter, which names its base. In a browser, also a URL. */
export function fromPretrained(device: Device, model: string, options?: PretrainedOptions): Promise<PretrainedModel> {
  host ??= new BrowserHost();
  return fromPretrainedOn(host, device, model, options);
}
