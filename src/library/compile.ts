// `compile`, for users' own steps: a `Compiler` as a plain function, whose calls take turns and keep pace with the GPU.

import { checkArguments } from "../arguments.ts";
import { Compiler, pacer, type Tensors } from "../autograd/compile.ts";
import type { Tensor } from "../autograd/tensor.ts";
import { mutex } from "../mutex.ts";

export interface Compiled<Args extends Tensors[], Result> {
  /** Runs the function. The tensors that it returns are valid until the next call. */
  (...args: Args): Promise<Result>;
  /** Frees the programs and their results. */
  dispose(): void;
}

/**
 * Turns a function of tensors into one that runs on the GPU. The body runs only to be traced, once for each set of
 * argument shapes, so whatever should differ between calls must be an argument.
 */
export function compile<Args extends Tensors[] = Tensor[], Result extends Tensors = Tensor>(
  body: (...args: Args) => Result,
): Compiled<Args, Result> {
  checkArguments("compile", arguments);
  const compiler = new Compiler(body);
  const pace = pacer();
  // Overlapping calls take turns, since they share the placeholders.
  const inTurn = mutex();
  const call = (...args: Args): Promise<Result> =>
    inTurn(async () => {
      const tensors = await compiler.run(args);
      await pace(compiler.trace(args).device);
      return tensors;
    });
  return Object.assign(call, { dispose: () => compiler.dispose() });
}
