// A tensor is a shape and a place where its numbers are, or will be. Tensors are lazy: an operation computes nothing,
// but adds a node to the graph and records how to send a gradient back. The graph runs when a result is read.

import { NOT_A_NUMBER } from "../arguments.ts";
import { InputError } from "../errors.ts";
import type { Device } from "../gpu/device.ts";
import type { Kernel } from "../gpu/kernel.ts";
import { blockOf, wordsFor } from "../gpu/number-types.ts";
import { type Region, tick, transient } from "../gpu/storage.ts";
import { Context } from "./context.ts";
import { addNode, type Dtype, type Shape, sizeOf } from "./graph.ts";

/** One contribution to a tensor's gradient. A tensor that is used twice gets two. */
export type Flow = readonly [tensor: Tensor, gradient: Tensor];

/** The operation that made a tensor, as `backward` sees it. PyTorch calls this `grad_fn`. */
export interface Origin {
  /** Later operations have higher ids. */
  readonly id: number;
  readonly outputs: readonly Tensor[];
  /** The vector-Jacobian product, from the outputs' gradients to the inputs'. An unused output has no gradient. */
  backward(gradients: readonly (Tensor | undefined)[]): Flow[];
}

export class Tensor {
  /** @internal Absent on a *leaf*: a parameter, or a tensor that needs no gradient. */
  origin: Origin | undefined;
  /** @internal PyTorch's `requires_grad`. */
  needsGradient = false;

  /** @internal Tensors come from `tensor`, `parameter` and operations. */
  constructor(
    readonly device: Device,
    readonly shape: Shape,
    readonly dtype: Dtype,
    /** @internal */
    readonly region: Region,
  ) {}

  /** The number of elements. */
  get size(): number {
    return sizeOf(this.shape);
  }

  /** Such as "Tensor([2, 3], f32)". The numbers are on the GPU, or not computed yet: `read` gives them. */
  toString(): string {
    return `Tensor([${this.shape.join(", ")}], ${this.dtype})`;
  }

  /** @internal JavaScript cannot overload operators. It calls this for `a * b`, which would otherwise be NaN. */
  valueOf(): never {
    throw new InputError(NOT_A_NUMBER);
  }

  /** @internal What `console.log` prints in Node. */
  [Symbol.for("nodejs.util.inspect.custom")](): string {
    return this.toString();
  }

  /** @internal The same memory from element `start` on, under another shape. No gradient flows through it. */
  view(shape: Shape, start = 0): Tensor {
    if (start % blockOf(this.dtype) !== 0) {
      throw new InputError(
        `A weight of shape [${this.shape.join(", ")}] has a part that starts at number ${start}, but ${this.dtype} ` +
          `comes in blocks of ${blockOf(this.dtype)}.\nLeave out \`quantize\`, or make the model's width a multiple of that.`,
      );
    }
    const { storage, offset } = this.region;
    const region = { storage, offset: offset + wordsFor(start, this.dtype), size: wordsFor(sizeOf(shape), this.dtype) };
    return new Tensor(this.device, shape, this.dtype, region);
  }
}

const recording = new Context(true);

/** Runs `trace` with the recording of origins on or off. Off is `torch.no_grad()`. */
export function withRecording<T>(on: boolean, trace: () => T): T {
  return recording.with(on, trace);
}

export function isRecording(): boolean {
  return recording.value;
}

export function setOrigin(outputs: readonly Tensor[], backward: Origin["backward"]): void {
  const origin = { id: tick(), outputs, backward };
  for (const output of outputs) Object.assign(output, { origin, needsGradient: true });
}

/**
 * Gives `outputs` a derivative, like `torch.autograd.Function`. `backward` returns a gradient for each input, or
 * `undefined`. It need not check which are wanted: a gradient that nothing uses is traced but never run.
 */
export function differentiable(
  inputs: readonly Tensor[],
  outputs: readonly Tensor[],
  backward: (...gradients: (Tensor | undefined)[]) => readonly (Tensor | undefined)[],
): void {
  if (!isRecording() || !inputs.some((input) => input.needsGradient)) return;
  setOrigin(outputs, (gradients) =>
    backward(...gradients).flatMap((gradient, index): Flow[] => (gradient ? [[inputs[index], gradient]] : [])),
  );
}

/** `differentiable` for the usual case of one output, which it returns. */
export function record(
  inputs: readonly Tensor[],
  output: Tensor,
  backward: (dy: Tensor) => readonly (Tensor | undefined)[],
): Tensor {
  differentiable(inputs, [output], (dy) => backward(dy as Tensor));
  return output;
}

/** Like `torch.empty`. The nodes that have it as an output must together write all of it before anything reads it. */
export function unwritten(device: Device, shape: Shape): Tensor {
  return new Tensor(device, shape, "f32", transient(sizeOf(shape)));
}

/** Adds a kernel to the graph, and returns its outputs: one for each shape. */
export function launchMany(
  kernel: Kernel,
  inputs: readonly Tensor[],
  shapes: readonly Shape[],
  device = inputs[0].device,
): Tensor[] {
  if (inputs.some((input) => input.device !== device)) {
    throw new InputError(`${kernel.name}: the tensors are on different devices.`);
  }
  const outputs = shapes.map((shape) => unwritten(device, shape));
  addNode(kernel, inputs, outputs);
  return outputs;
}

export function launch(kernel: Kernel, inputs: readonly Tensor[], shape: Shape): Tensor {
  return launchMany(kernel, inputs, [shape])[0];
}
