// Backpropagation (reverse-mode autodiff). It knows no operation: it takes the latest origin whose outputs have a
// gradient, lets it pass that gradient on to its inputs, and repeats until only leaves remain.

import { checkArguments } from "../arguments.ts";
import { InputError } from "../errors.ts";
import { full } from "./create.ts";
import { atSite } from "./graph.ts";
import { add } from "./ops/arithmetic.ts";
import { pad, slice } from "./ops/shape.ts";
import { type Flow, isRecording, type Origin, setOrigin, Tensor, withRecording } from "./tensor.ts";

export class Gradients {
  /** @internal A parameter that is used twice has two flows. Each is added straight into the optimizer's buffer. */
  readonly flows: readonly Flow[];

  /** @internal */
  constructor(flows: readonly Flow[]) {
    this.flows = flows;
  }

  /** The gradient of a parameter: zeros, if the loss does not depend on it. */
  of(parameter: Tensor): Tensor {
    if (!parameter?.needsGradient || parameter.origin) throw new InputError("Only a parameter has a gradient.");
    const { storage, offset, size } = parameter.region;
    const parts = this.flows.flatMap(([{ region }, gradient]) => {
      // The parameter or the leaf may be a slice of the other, so only their overlap counts.
      const [start, end] = [Math.max(offset, region.offset), Math.min(offset + size, region.offset + region.size)];
      if (region.storage !== storage || start >= end) return [];
      const shared = slice(gradient.view([region.size]), start - region.offset, end - region.offset);
      return [pad(shared, 0, start - offset, size)];
    });
    return parts.length > 0 ? parts.reduce(add).view(parameter.shape) : full(parameter.device, parameter.shape, 0);
  }
}

/** The gradients of `loss`, times `factor` if there is one, as for loss scaling. */
export function backward(loss: Tensor, factor?: Tensor): Gradients {
  if (loss.size !== 1) {
    throw new InputError(`backward needs one number, not the shape [${loss.shape}]. Take the sum() or mean() first.`);
  }
  if (!loss.needsGradient) throw new InputError("backward: the loss does not depend on any parameter.");
  const atLeaves: Flow[] = [];
  const waiting = new Map<Origin, (Tensor | undefined)[]>();

  function send([tensor, gradient]: Flow): void {
    if (!tensor.needsGradient) return;
    if (!tensor.origin) {
      atLeaves.push([tensor, gradient]);
      return;
    }
    const gradients = waiting.get(tensor.origin) ?? tensor.origin.outputs.map(() => undefined);
    const index = tensor.origin.outputs.indexOf(tensor);
    gradients[index] = gradients[index] ? add(gradients[index], gradient) : gradient;
    waiting.set(tensor.origin, gradients);
  }

  withRecording(false, () => {
    send([loss, factor?.view(loss.shape) ?? full(loss.device, loss.shape, 1)]);
    while (waiting.size > 0) {
      // Reverse topological order: every user of the latest origin's outputs is done, so their gradients are complete.
      const [origin, gradients] = [...waiting].reduce((a, b) => (a[0].id > b[0].id ? a : b));
      waiting.delete(origin);
      atSite({ derives: origin.outputs[0] }, () => origin.backward(gradients).forEach(send));
    }
  });
  return new Gradients(atLeaves);
}

/** Activation checkpointing: the values inside `block` are not kept for backward, which computes them again. */
export function checkpoint(block: () => Tensor): Tensor {
  checkArguments("checkpoint", arguments);
  if (!isRecording()) return block();
  const result = withRecording(false, block);
  if (!(result instanceof Tensor)) throw new InputError("checkpoint needs a function that returns one tensor.");
  const output = result.view(result.shape);
  setOrigin([output], ([dy]) => [[withRecording(true, block), dy as Tensor]]);
  return output;
}
