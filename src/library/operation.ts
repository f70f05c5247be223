// Custom operations: the user gives WGSL for one element of the result, and a derivative made of other operations.

import { checkArguments, checkShape, kindOf } from "../arguments.ts";
import { type Shape, sizeOf } from "../autograd/graph.ts";
import { checkDtype, checkShapes, sameShape } from "../autograd/ops/checks.ts";
import { launch, record, Tensor } from "../autograd/tensor.ts";
import { InputError } from "../errors.ts";
import { MAX_BINDINGS } from "../gpu/kernel.ts";
import { eachItem } from "../kernels/wgsl/template.ts";

export interface OperationDefinition {
  /** What errors and profiles call it. */
  readonly name: string;
  /** A name for each input, under which the WGSL sees it as a flat array of f32 or u32. */
  readonly inputs: readonly string[];
  /** Defines `fn element(i: u32) -> f32`, which gives the result's element `i`, in row-major order. */
  readonly wgsl: string;
  /** The result's shape. Without it, all inputs must have one shape, which the result has too. */
  shape?(...inputs: Tensor[]): Shape;
  /** Whole numbers that the WGSL sees as `p.name`. New values compile nothing. */
  sizes?(...inputs: Tensor[]): Record<string, number>;
  /** From the gradient of the result `y` to one for each input, or `undefined` for an input that has none. */
  backward?(dy: Tensor, inputs: Tensor[], y: Tensor): readonly (Tensor | undefined)[];
}

/** One binding is the result's. */
const MAX_INPUTS = MAX_BINDINGS - 1;
/** The names in the WGSL that is written around the user's. */
const RESERVED = ["p", "result", "element", "item", "run", "main", "Parameters", "firstGroup", "itemCount"];

/** Returns a function of tensors. Its WGSL is compiled when a result is first needed, and a mistake is a GpuError. */
export function defineOperation(definition: OperationDefinition): (...inputs: Tensor[]) => Tensor {
  checkArguments("defineOperation", arguments);
  const { name, inputs: names, wgsl, shape: shapeOf, sizes: sizesOf, backward } = { ...definition };
  if (typeof name !== "string" || !name) throw new InputError("defineOperation needs { name, inputs, wgsl }.");
  function refuse(wrong: unknown, problem: string): void {
    if (wrong) throw new InputError(`${name}: ${problem}`);
  }
  function checkNames(list: readonly string[]): void {
    for (const [at, word] of list.entries()) {
      const isFree = /^[a-z]\w*$/i.test(word) && !RESERVED.includes(word) && list.indexOf(word) === at;
      refuse(
        !isFree,
        `"${word}" cannot be a name. Each must be a WGSL identifier, and none of ${RESERVED.join(", ")}.`,
      );
    }
  }
  refuse(!Array.isArray(names) || !names[0] || names[MAX_INPUTS], `inputs must be 1 to ${MAX_INPUTS} names.`);
  checkNames(names);
  refuse(!/\bfn\s+element\b/.test(wgsl), "the wgsl must define fn element(i: u32) -> f32.");
  const code = `${wgsl}\nfn item(i: u32) { result[i] = element(i); }`;

  return (...inputs) => {
    refuse(inputs.length !== names.length, `it takes (${names.join(", ")}), and got ${inputs.length} arguments.`);
    for (const input of inputs) checkDtype(name, input?.dtype === "u32" ? "u32" : "f32", input);
    const shape = shapeOf ? shapeOf(...inputs) : inputs[0].shape;
    checkShape(shape);
    const fits = shapeOf !== undefined || inputs.every((input) => sameShape(input.shape, shape));
    checkShapes(fits, name, "without a shape function, the inputs must have one shape", ...inputs);
    const sizes = sizesOf?.(...inputs) ?? {};
    checkNames(Object.keys(sizes));
    for (const [key, size] of Object.entries(sizes))
      refuse(size !== size >>> 0, `the size "${key}" must be a whole number from 0 up, not ${size}.`);

    const reads = Object.fromEntries(names.map((input, at) => [input, inputs[at].dtype]));
    const shader = () => eachItem(sizeOf(shape), { reads, writes: { result: "f32" }, sizes, code });
    // The prefix keeps the passes from mistaking this for a built-in kernel such as "add".
    const y = launch({ name: `own ${name}`, settings: { wgsl, sizes }, shader }, inputs, [...shape]);
    return record(inputs, y, (dy) => {
      refuse(!backward, "a gradient must pass through it, but it has no backward.");
      return checkGradients(name, backward?.(dy, inputs, y), inputs, names);
    });
  };
}

/** @internal `gradients` is what a user's derivative returned. `names` are those of the inputs. */
export function checkGradients(
  operation: string,
  gradients: unknown,
  inputs: readonly Tensor[],
  names: readonly string[],
): (Tensor | undefined)[] {
  const rule = `${operation}: backward must give an array, with a gradient for each input`;
  if (gradients instanceof Tensor) throw new InputError(`${rule}, but gave a tensor. Put it in brackets: [gradient].`);
  if (gradients instanceof Promise) throw new InputError(`${rule}. It cannot be async.`);
  if (gradients === undefined) throw new InputError(`${rule}, but gave nothing. Is a return missing?`);
  if (!Array.isArray(gradients)) throw new InputError(`${rule}, but gave ${kindOf(gradients)}.`);
  if (gradients.length !== inputs.length) throw new InputError(`${rule}: ${inputs.length}, not ${gradients.length}.`);
  for (const [at, gradient] of gradients.entries()) {
    const { shape } = inputs[at];
    const isTensor = gradient instanceof Tensor;
    if (gradient === undefined || (isTensor && gradient.dtype === "f32" && sameShape(gradient.shape, shape))) continue;
    const wanted = `a tensor of [${shape.join(", ")}] in f32, not ${isTensor ? gradient : kindOf(gradient)}`;
    throw new InputError(`${operation}: the gradient of ${names[at]} must be ${wanted}.`);
  }
  return gradients;
}
