// A tensor is a shape and a place where its numbers are, or will be. Operations compute nothing: each adds a node to
// the graph, and notes how to send a gradient back through itself. The graph runs when a result is read.

import { InputError } from "../errors.ts";
import type { Device } from "../gpu/device.ts";
import type { Kernel } from "../gpu/kernel.ts";
import { blockOf, wordsFor } from "../gpu/number-types.ts";
import { type Region, tick } from "../gpu/storage.ts";
import { addNode, type Dtype, type Shape, sizeOf } from "./graph.ts";

/** Part of the gradient of a tensor. */
export type Flow = readonly [tensor: Tensor, gradient: Tensor];

/** How an operation's outputs came about, as far as `backward` needs to know. */
export interface Origin {
  /** Later operations have higher ids. */
  readonly id: number;
  readonly outputs: readonly Tensor[];
  /** From the outputs' gradients to the inputs'. An output that the loss does not depend on has none. */
  backward(gradients: readonly (Tensor | undefined)[]): Flow[];
}

export class Tensor {
  /** @internal Absent on a *leaf*: a parameter, or a tensor that needs no gradient. */
  origin: Origin | undefined;
  /** @internal */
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

let recording = true;

/** Runs `trace` with the recording of origins on or off. */
export function withRecording<T>(on: boolean, trace: () => T): T {
  const before = recording;
  recording = on;
  try {
    return trace();
  } finally {
    recording = before;
  }
}

export function isRecording(): boolean {
  return recording;
}

export function setOrigin(outputs: readonly Tensor[], backward: Origin["backward"]): void {
  const origin = { id: tick(), outputs, backward };
  for (const output of outputs) Object.assign(output, { origin, needsGradient: true });
}

/**
 * Gives `outputs` a derivative. `backward` returns a gradient for each input, or `undefined`. It need not ask which
 * are wanted: a gradient that nothing uses is traced but never run.
 */
export function differentiable(
  inputs: readonly Tensor[],
  outputs: readonly Tensor[],
  backward: (...gradients: (Tensor | undefined)[]) => readonly (Tensor | undefined)[],
): void {
  if (!recording || !inputs.some((input) => input.needsGradient)) return;
  setOrigin(outputs, (gradients) =>
    backward(...gradients).flatMap((gradient, index): Flow[] => (gradient ? [[inputs[index], gradient]] : [])),
  );
}

/** The same for the usual case of one output, which it returns. */
export function record(
  inputs: readonly Tensor[],
  output: Tensor,
  backward: (dy: Tensor) => readonly (Tensor | undefined)[],
): Tensor {
  differentiable(inputs, [output], (dy) => backward(dy as Tensor));
  return output;
}

/** Room for a result. The nodes that have it as an output must write all of it between them, before any reads it. */
export function unwritten(device: Device, shape: Shape): Tensor {
  const size = sizeOf(shape);
  return new Tensor(device, shape, "f32", { storage: { kind: "transient", size }, offset: 0, size });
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
