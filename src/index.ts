// "shadergrad": tensors, autograd, layers and the optimizer. It loads no tokenizer, file format or Node code.

import "./autograd/methods.ts";

export { checkpoint, type Gradients } from "./autograd/backward.ts";
export { type Compiled, compile } from "./autograd/compile.ts";
export { tensor } from "./autograd/create.ts";
export { defineOperation, type OperationDefinition } from "./autograd/ops/custom.ts";
export { dropout } from "./autograd/ops/layers.ts";
export { crossEntropy } from "./autograd/ops/reduce.ts";
export { concat } from "./autograd/ops/shape.ts";
export { where } from "./autograd/ops/where.ts";
export { parameter } from "./autograd/parameters.ts";
export type { Tensor } from "./autograd/tensor.ts";
export { GpuError, InputError } from "./errors.ts";
export { type Device, type DeviceOptions, openDevice } from "./gpu/device.ts";
export * as nn from "./nn/index.ts";
export { AdamW, type AdamWOptions } from "./optim/adamw.ts";
