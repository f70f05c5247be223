// `record` as a learner gets it. The library's own trusts its callers.

import { record, Tensor } from "../../../../src/autograd/index.ts";
import { checkGradients } from "../../../../src/library/index.ts";

export function checkedRecord(inputs: unknown, output: unknown, backward: unknown): Tensor {
  const usage = "as in record([x], y, (dy) => [gradient])";
  if (!Array.isArray(inputs) || !inputs.every((input) => input instanceof Tensor)) {
    throw new Error(`record takes its inputs as a list of tensors, ${usage}.`);
  }
  if (!(output instanceof Tensor)) throw new Error(`record takes the result second, as a tensor, ${usage}.`);
  if (typeof backward !== "function") throw new Error(`record takes the derivative last, as a function, ${usage}.`);
  // By the time that the derivative has returned, the learner's line is no longer on the stack.
  const { stack } = new Error();
  const names = inputs.map((_, at) => `input ${at + 1}`);
  return record(inputs, output, (dy) => {
    try {
      return checkGradients("record", backward(dy), inputs, names);
    } catch (error) {
      if (error instanceof Error) error.stack += `\n${stack}`;
      throw error;
    }
  });
}
