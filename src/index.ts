// "shadergrad": tensors, autograd, layers and optimizers. It loads no tokenizer or Node code, and a file format only
// when weights are saved or loaded.

import "./autograd/methods.ts";

export { checkpoint, type Gradients } from "./autograd/backward.ts";
export { tensor } from "./autograd/create.ts";
export { dropout } from "./autograd/ops/layers.ts";
export { concat } from "./autograd/ops/shape.ts";
export { where } from "./autograd/ops/where.ts";
export { parameter } from "./autograd/parameters.ts";
export type { Tensor } from "./autograd/tensor.ts";
export { GpuError, InputError } from "./errors.ts";
export { type Device, type DeviceOptions, openDevice } from "./gpu/device.ts";
export {
  type AttentionOptions,
  type RotaryOptions,
  rotaryEmbedding,
  scaledDotProductAttention,
} from "./library/attention.ts";
export { type Compiled, compile } from "./library/compile.ts";
export { type CrossEntropyOptions, crossEntropy } from "./library/cross-entropy.ts";
export { Muon, type MuonOptions } from "./library/muon.ts";
export { defineOperation, type OperationDefinition } from "./library/operation.ts";
export { lrSchedule, type ScheduleOptions } from "./library/schedule.ts";
export { loadWeights, saveWeights } from "./library/weights.ts";
export * as nn from "./nn/index.ts";
export { AdamW, type AdamWOptions } from "./optim/adamw.ts";
export type { ParamGroup } from "./optim/groups.ts";
