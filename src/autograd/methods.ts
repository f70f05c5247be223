// Attaches the operations to Tensor as methods, so that they chain: `a.mul(b).sum()`. The class cannot import them
// itself, because they import it.

import { checkArguments } from "../arguments.ts";
import { InputError } from "../errors.ts";
import { backward, type Gradients } from "./backward.ts";
import * as arithmetic from "./ops/arithmetic.ts";
import { matmul } from "./ops/matmul.ts";
import { argmax, logSoftmax, max, mean, min, softmax, sum } from "./ops/reduce.ts";
import { gather, permute, reshape, slice, split, squeeze, transpose, unsqueeze } from "./ops/shape.ts";
import { dispose, write } from "./parameters.ts";
import { read } from "./run.ts";
import { Tensor } from "./tensor.ts";

const gradientsOf = new WeakMap<Tensor, Gradients>();

const METHODS = {
  ...arithmetic,
  ...{ sum, mean, max, min, argmax, softmax, logSoftmax },
  ...{ matmul, reshape, squeeze, unsqueeze, permute, transpose, slice, split, gather },
  /** The gradients of one number. Each call gives the same ones, so that several optimizers can step on one loss. */
  backward(loss: Tensor): Gradients {
    // Tracing it again after the first optimizer's step would read weights that have already changed.
    const gradients = gradientsOf.get(loss) ?? backward(loss);
    gradientsOf.set(loss, gradients);
    return gradients;
  },

  /** Computes the tensor, and gives its numbers in row-major order. */
  read,
  /** Frees a parameter. */
  dispose,
  /** The same values, as a constant: no gradient flows back through the result. */
  detach: (x: Tensor): Tensor => x.view(x.shape),

  /** The value of a tensor that holds one number. */
  async item(x: Tensor): Promise<number> {
    if (x.size !== 1) throw new InputError(`item needs one number, not the shape [${x.shape}]. Use read().`);
    return (await read(x))[0];
  },

  /** Replaces a parameter's values. */
  write,
};

type Methods = {
  readonly [Name in keyof typeof METHODS]: (typeof METHODS)[Name] extends (
    x: Tensor,
    ...rest: infer Rest
  ) => infer Result
    ? (...rest: Rest) => Result
    : never;
};

declare module "./tensor.ts" {
  interface Tensor extends Methods {}
}

for (const [name, operation] of Object.entries(METHODS)) {
  Object.defineProperty(Tensor.prototype, name, {
    value(this: Tensor, ...rest: unknown[]): unknown {
      checkArguments(name, rest, operation.length - 1);
      return Reflect.apply(operation, undefined, [this, ...rest]);
    },
  });
}
