// What the two hosts of "shadergrad/models" take. It is apart from inference/index.ts, whose users load less.

export type { SaveOptions } from "./hf/save.ts";
export {
  fromPretrainedOn,
  type PretrainedModel,
  type PretrainedOptions,
  type SampleOptions,
} from "./inference/pretrained.ts";
export type { Packed } from "./models/packing.ts";
