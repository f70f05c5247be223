// The errors that common mistakes give. Tracing needs no GPU, so these run on a device that only plans.

import { inspect } from "node:util";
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
  loadWeights,
  lrSchedule,
  Muon,
  nn,
  openDevice,
  parameter,
  rotaryEmbedding,
  saveWeights,
  scaledDotProductAttention,
  tensor,
} from "../../src/index.ts";

const [device, other] = [new Device("one", BASELINE), new Device("other", BASELINE)];
const x = tensor(device, [1, 2, 3, 4, 5, 6], [2, 3]);
const ids = tensor(device, Uint32Array.of(0, 1));
const heads = x.reshape([1, 1, 3, 2]);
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
  [/A shape is a list/, () => parameter(device, [1, 2], untyped(2))],
  [/A shape is a list/, () => new nn.Linear(device, 0, 2)],
  [/add: the shapes \[2, 3\] and \[2\] do not broadcast/, () => x.add(tensor(device, [1, 2]))],
  [/add needs a tensor/, () => x.add(untyped([1, 2, 3]))],
  [/add needs a tensor, not a promise. Is an await missing/, () => x.add(untyped(Promise.resolve(1)))],
  [/add needs a tensor, not a function. Is a \(\) missing/, () => x.add(untyped(x.exp))],
  [/do not work on tensors. Call a method: a.mul\(b\)/, () => untyped(x) * untyped(x)],
  [/do not work on tensors/, () => 1 + untyped(x)],
  [/do not work on tensors/, () => -untyped(x)],
  [/do not work on tensors/, () => untyped(x) > 0],
  [/do not work on tensors/, () => Math.exp(untyped(x))],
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
    /crossEntropy has no option "labelSmoothing". It takes \(logits, targets, \{ ignoreIndex, reduction \}\)/,
    () => call(crossEntropy, x, ids, { labelSmoothing: 0.1 }),
  ],
  [/sum has no option "keepdims". It takes \(axes, \{ keepdim,/, () => x.sum(0, untyped({ keepdims: true }))],
  [
    /reduction must be one of mean, sum, none, not batchmean/,
    () => call(crossEntropy, x, ids, { reduction: "batchmean" }),
  ],
  [/ignoreIndex must be a 32-bit integer/, () => crossEntropy(x, ids, { ignoreIndex: 0.5 })],
  [/argmax: the shape \[2, 3\] has no axis 2/, () => x.argmax(2)],
  [/unsqueeze: the result needs an axis -4/, () => x.unsqueeze(-4)],
  [/split needs lengths that are whole numbers above zero, not 0/, () => x.split(0)],
  [/split: the lengths \[1, 1\] must add up to that of axis 1/, () => x.split([1, 1], 1)],
  [/q is \[batch, heads, queries, width\]/, () => scaledDotProductAttention(x, x, x)],
  [/no option "attnMask"/, () => scaledDotProductAttention(heads, heads, heads, untyped({ attnMask: x }))],
  [/scale must be a number above 0/, () => scaledDotProductAttention(heads, heads, heads, { scale: -1 })],
  [/an even width/, () => rotaryEmbedding(heads.transpose())],
  [/rotaryEmbedding has no option "offset"/, () => rotaryEmbedding(heads, untyped({ offset: 5 }))],
  [/the positions are \[tokens\] or/, () => rotaryEmbedding(heads, { positions: ids })],
  [
    /Tensor\(\[2\], f32\) is in more than one group/,
    () => new AdamW([{ params: model.parameters() }, { params: [untyped(model.bias)] }]),
  ],
  [/group has no option "betas"/, () => new AdamW(untyped([{ params: model.parameters(), betas: [0.9, 0.9] }]))],
  [/AdamW: lr must be a number from 0/, () => new AdamW([{ params: model.parameters(), lr: -1 }])],
  [/Muon: it trains only matrices, but got \[2\]/, () => new Muon(model.parameters())],
  [/adjustLrFn must be one of/, () => new Muon([model.weight], untyped({ adjustLrFn: "rms" }))],
  [/totalSteps must be a number above 0, not undefined/, () => lrSchedule({ lr: 1 })],
  [/modelWidth must be a number above 0/, () => lrSchedule({ schedule: "noam", lr: 1 })],
  [/saveWeights takes only an nn.Module, and returns a Blob/, () => call(saveWeights, model, "model.safetensors")],
  [/For a path, use "shadergrad\/node"/, () => loadWeights(model, untyped("model.safetensors"))],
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

test("a tensor that is printed in the hope of numbers shows its shape and type", () => {
  expect([`${x}`, inspect({ ids })]).toEqual(["Tensor([2, 3], f32)", "{ ids: Tensor([2], u32) }"]);
});
