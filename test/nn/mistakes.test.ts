// The errors that common mistakes give. Tracing needs no GPU, so these run on a device that only plans.

import { expect, test } from "vitest";
import { BASELINE, Device } from "../../src/gpu/device.ts";
import {
  AdamW,
  checkpoint,
  compile,
  concat,
  crossEntropy,
  dropout,
  InputError,
  nn,
  openDevice,
  parameter,
  tensor,
} from "../../src/index.ts";

const [device, other] = [new Device("one", BASELINE), new Device("other", BASELINE)];
const x = tensor(device, [1, 2, 3, 4, 5, 6], [2, 3]);
const ids = tensor(device, Uint32Array.of(0, 1));
const model = new nn.Linear(device, 3, 2);
const loss = model.forward(x).sum();
/** What plain JavaScript would let through. */
const untyped = (value: unknown) => value as never;
const call = (callee: (...args: never[]) => unknown, ...args: unknown[]) => callee(...args.map(untyped));

test.for<[RegExp, () => unknown]>([
  [/tensor needs a device/, () => tensor(untyped([1, 2]), untyped(undefined))],
  [/parameter needs a device.*await openDevice/, () => parameter(untyped(Promise.resolve(device)), [1])],
  [/layer needs a device/, () => new nn.Linear(untyped(784), 10, untyped(undefined))],
  [/flat list of numbers/, () => tensor(device, untyped([[1], [2]]))],
  [/\[2,2\] holds 4 numbers, but the data has 3/, () => tensor(device, [1, 2, 3], [2, 2])],
  [/cannot be negative/, () => tensor(device, Int32Array.of(-100))],
  [/cannot be negative/, () => tensor(device, untyped(Int16Array.of(-100)))],
  [/A shape is a list/, () => parameter(device, [1, 2], untyped(2))],
  [/A shape is a list/, () => new nn.Linear(device, 0, 2)],
  [/add: the shapes \[2, 3\] and \[2\] do not broadcast/, () => x.add(tensor(device, [1, 2]))],
  [/add needs a tensor/, () => x.add(untyped([1, 2, 3]))],
  [/mul needs a tensor of f32 here, not u32/, () => ids.mul(2)],
  [/different devices/, () => x.add(tensor(other, [1]))],
  [/matmul: .* but got \[2, 3\] and \[2, 3\]/, () => x.matmul(x)],
  [/linear: .* but got \[3, 2\] and \[2, 3\]/, () => model.forward(x.transpose())],
  [/reshape: the shape \[4, -1\] needs the same size/, () => x.reshape([4, -1])],
  [/permute needs a list/, () => x.permute(untyped(1))],
  [/must name each axis once/, () => x.permute([0, 0])],
  [/sum: the shape \[2, 3\] has no axis 2/, () => x.sum(2)],
  [/slice: 1 to 5 is empty or outside/, () => x.slice(1, 5)],
  [/concat: the shapes may differ only in axis 0/, () => concat([x, x.transpose()])],
  [/crossEntropy needs a tensor of u32.*Uint32Array/, () => crossEntropy(x, tensor(device, [0, 1]))],
  [/crossEntropy: .* but got \[3, 2\] and \[2\]/, () => crossEntropy(x.transpose(), ids)],
  [/rate must be at least 0 and below 1/, () => dropout(x, 1, ids)],
  [/item needs one number/, () => x.item()],
  [/Only a parameter can be written/, () => x.write([1, 2, 3, 4, 5, 6])],
  [/backward needs one number/, () => model.forward(x).backward()],
  [/does not depend on any parameter/, () => x.sum().backward()],
  [/Only a parameter has a gradient/, () => loss.backward().of(x)],
  [/returns one tensor/, () => checkpoint(untyped(() => [x]))],
  [/list of parameters/, () => new AdamW(untyped(model))],
  [/different devices/, () => new AdamW([model.weight, parameter(other, [1])])],
  [/no option "learningRate"/, () => new AdamW(model.parameters(), untyped({ learningRate: 1 }))],
  [
    /crossEntropy has no option "reduction". It takes \(logits, targets\)/,
    () => call(crossEntropy, x, ids, { reduction: "sum" }),
  ],
  [/sum has no option "keepdim". It takes \(axes, \{ keepDims \}\)/, () => x.sum(0, untyped({ keepdim: true }))],
  [/mean needs its options as an object/, () => x.mean(0, untyped(true))],
  [/softmax has no option "dim"/, () => x.softmax(untyped({ dim: 0 }))],
  [/add has no option "alpha". It takes \(other\)/, () => call(x.add.bind(x), x, { alpha: 2 })],
  [/gelu got too many arguments. It takes \(\)/, () => call(x.gelu.bind(x), "tanh")],
  [/backward got too many arguments/, () => call(loss.backward.bind(loss), x)],
  [/slice got too many arguments/, () => call(x.slice.bind(x), 0, 2, 0, 2)],
  [/tensor has no option "requiresGrad"/, () => call(tensor, device, [1], [1], { requiresGrad: true })],
  [/parameter got too many arguments/, () => call(parameter, device, [1], [1], "f16")],
  [/concat has no option "dim"/, () => concat([x, x], untyped({ dim: 1 }))],
  [/dropout has no option "training"/, () => dropout(x, 0.5, ids, untyped({ training: false }))],
  [/checkpoint got too many arguments/, () => call(checkpoint, (y: unknown) => y, x)],
  [/compile has no option "precision"/, () => call(compile, () => x, { precision: "f16" })],
  [/openDevice has no option "powerPreference"/, () => openDevice(untyped({ powerPreference: "low-power" }))],
  [/Linear needs its options as an object/, () => new nn.Linear(device, 3, 2, untyped(false))],
  [/Embedding has no option "paddingIdx"/, () => new nn.Embedding(device, 3, 2, untyped({ paddingIdx: 0 }))],
  [/LayerNorm has no option "bias"/, () => new nn.LayerNorm(device, 3, untyped({ bias: false }))],
  [/RMSNorm has no option "epsilon"/, () => new nn.RMSNorm(device, 3, untyped({ epsilon: 1 }))],
  [/AdamW needs its options as an object/, () => new AdamW(model.parameters(), untyped(0.1))],
  [/beta2 must be a number from 0 to below 1/, () => new AdamW(model.parameters(), { beta2: 1 })],
  [/eps must be at least/, () => new AdamW(model.parameters(), { eps: 1e-40 })],
  [/pass it loss.backward\(\)/, () => new AdamW(model.parameters()).step(untyped(loss))],
  [/inside a function that was passed to compile/, () => new AdamW(model.parameters()).step(loss.backward())],
  [/takes and returns tensors, not Number/, () => compile((y) => y)(untyped(3))],
  [/cannot be async/, () => compile(untyped(async () => x))()],
])("%s", async ([message, mistake]) => {
  const attempt = (async () => mistake())();
  await expect(attempt).rejects.toThrow(InputError);
  await expect(attempt).rejects.toThrow(message);
});
