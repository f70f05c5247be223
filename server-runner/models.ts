// "shadergrad/models" in Node: a pretrained model as a module, from the file system or the Hub.

import type { Device } from "../src/index.ts";
import { fromPretrainedOn, type PretrainedModel, type PretrainedOptions } from "../src/pretrained.ts";
import { nodeHost } from "./host/host.ts";

export type { Packed, PretrainedModel, PretrainedOptions, SampleOptions, SaveOptions } from "../src/pretrained.ts";

/** `model` is a Hugging Face folder or Hub id, a run folder, or a LoRA adapter, which names its base. */
export function fromPretrained(device: Device, model: string, options?: PretrainedOptions): Promise<PretrainedModel> {
  return fromPretrainedOn(nodeHost(), device, model, options);
}
