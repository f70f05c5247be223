// Checks the arguments of the public API. JavaScript drops an extra argument or an unknown option in silence, so a
// call carried over from PyTorch, such as crossEntropy(x, y, { labelSmoothing: 0.1 }), would compute something else.

import { InputError } from "./errors.ts";

/** A parameter's name, or the keys of an options object. */
type Parameter = string | readonly string[];

const REDUCTION = ["axes", ["keepdim", "keepDims"]];

/** A tensor's method that is not here takes no argument, or one operand. */
const SIGNATURES: Record<string, readonly Parameter[]> = {
  openDevice: [["gpu", "baseline"]],
  tensor: ["device", "data", "shape"],
  parameter: ["device", "data", "shape"],
  concat: ["parts", "axis"],
  where: ["condition", "a", "b"],
  crossEntropy: ["logits", "targets", ["ignoreIndex", "reduction"]],
  scaledDotProductAttention: ["q", "k", "v", ["isCausal", "scale"]],
  rotaryEmbedding: ["x", ["theta", "positions"]],
  dropout: ["x", "rate", "keys", "site"],
  checkpoint: ["block"],
  compile: ["body"],
  defineOperation: [["name", "inputs", "wgsl", "shape", "sizes", "backward"]],
  Linear: ["device", "inputs", "outputs", ["bias", "seed", "std"]],
  Embedding: ["device", "count", "width", ["seed", "std"]],
  RMSNorm: ["device", "width", ["eps"]],
  LayerNorm: ["device", "width", ["eps"]],
  AdamW: ["parameters", ["lr", "beta1", "beta2", "eps", "weightDecay", "gradClip"]],
  Muon: ["parameters", ["lr", "momentum", "weightDecay", "adjustLrFn", "gradClip"]],
  "A parameter group": [["params", "lr", "weightDecay"]],
  lrSchedule: [["schedule", "lr", "minLr", "warmupSteps", "totalSteps", "numCycles", "modelWidth"]],
  loadWeights: ["model", "file"],
  step: ["gradients"],
  sum: REDUCTION,
  mean: REDUCTION,
  max: REDUCTION,
  min: REDUCTION,
  argmax: ["axis", REDUCTION[1]],
  clamp: ["min", "max"],
  softmax: ["axis"],
  logSoftmax: ["axis"],
  reshape: ["shape"],
  squeeze: ["axes"],
  unsqueeze: ["axis"],
  split: ["lengths", "axis"],
  permute: ["order"],
  transpose: ["first", "second"],
  slice: ["start", "end", "axis"],
  gather: ["indices", "axis"],
  write: ["data"],
};

/** Options that only the library itself passes, and what it passes them to. */
const INTERNAL = ["frozen", "transposed", "offset", "gpuKernels"];
const TAKE_INTERNAL = ["openDevice", "Linear", "Embedding", "RMSNorm", "LayerNorm"];

/** Refuses an argument or an option that `name` does not take. `operands` is for a method without a signature. */
export function checkArguments(name: string, given: ArrayLike<unknown>, operands = 0): void {
  const parameters = SIGNATURES[name] ?? Array(operands).fill("other");
  const internal = TAKE_INTERNAL.includes(name) ? INTERNAL : [];
  for (const [index, value] of Array.from(given).entries()) {
    const problem = value === undefined ? undefined : problemWith(value, parameters[index], internal);
    if (!problem) continue;
    const shown = parameters.map((each) => (typeof each === "string" ? each : `{ ${each.join(", ")} }`));
    throw new InputError(`${name} ${problem}. It takes (${shown.join(", ")}).`);
  }
}

function problemWith(value: unknown, parameter: Parameter | undefined, internal: string[]): string | undefined {
  const known = Array.isArray(parameter) ? [...parameter, ...internal] : [];
  const isObject = typeof value === "object" && value !== null && !Array.isArray(value);
  const isOptions = Array.isArray(parameter) ? isObject : value?.constructor === Object;
  const stray = isOptions && Object.keys(value as object).find((key) => !known.includes(key));
  if (stray) return `has no option "${stray}"`;
  if (!parameter) return "got too many arguments";
  return Array.isArray(parameter) && !isObject ? "needs its options as an object" : undefined;
}

export const NOT_A_NUMBER =
  "Operators such as * and >, and Math's functions, do not work on tensors. Call a method: a.mul(b), a.greater(b), " +
  "a.exp(). For the numbers, await a.item() or a.read(). To print it, use a template string.";

/** For an error that says what was given in a tensor's place. */
export function kindOf(value: unknown): string {
  if (value instanceof Promise) return "a promise";
  if (Array.isArray(value) || ArrayBuffer.isView(value)) return "an array";
  if (value === undefined || value === null) return String(value);
  return typeof value === "object" ? "an object" : `a ${typeof value}`;
}

export function needsTensor(given: unknown): string {
  const advice: Record<string, string> = {
    "a promise": "Is an await missing?",
    "a function": "Is a () missing?",
    undefined: "Is an argument or a return missing?",
  };
  return `needs a tensor, not ${kindOf(given)}. ${advice[kindOf(given)] ?? "Make one with tensor()."}`;
}

export function checkShape(shape: readonly number[]): void {
  if (Array.isArray(shape) && shape.every((length) => Number.isInteger(length) && length > 0)) return;
  throw new InputError(`A shape is a list of whole numbers above zero, not ${JSON.stringify(shape)}.`);
}

/** The numbers of a tensor, against its shape. */
export function checkData(data: ArrayLike<number>, shape: readonly number[]): void {
  if (typeof data?.[0] !== "number" || (Array.isArray(data) && data.some((value) => typeof value !== "number"))) {
    throw new InputError("A tensor's data is a flat list of numbers, with at least one. Give its shape beside it.");
  }
  checkShape(shape);
  const size = shape.reduce((product, length) => product * length, 1);
  if (data.length !== size) {
    throw new InputError(`The shape [${shape}] holds ${size} numbers, but the data has ${data.length}.`);
  }
}

export function checkRange(name: string, value: number, below: number): void {
  if (typeof value === "number" && value >= 0 && value < below) return;
  throw new InputError(`${name} must be a number from 0${below === 1 ? " to below 1" : " up"}, not ${value}.`);
}

export function checkPositive(name: string, value: number): void {
  if (!(Number.isFinite(value) && value > 0)) throw new InputError(`${name} must be a number above 0, not ${value}.`);
}

export function checkChoice(name: string, value: string, choices: readonly string[]): void {
  if (!choices.includes(value)) throw new InputError(`${name} must be one of ${choices.join(", ")}, not ${value}.`);
}
