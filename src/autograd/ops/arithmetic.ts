// Element-wise operations. Each is a WGSL formula beside the formulas of its gradients.

import { InputError } from "../../errors.ts";
import { record, type Tensor } from "../tensor.ts";
import { map, sumTo, toFloats } from "./broadcast.ts";

export type Operand = Tensor | number;

/**
 * Evaluates a gradient's formula. It binds only the tensors that the formula names, so no other is saved for backward.
 */
function gradient(name: string, formula: string, known: Record<string, Operand>, dy: Tensor): Tensor {
  if (formula === "dy") return dy;
  const named = Object.entries({ ...known, dy }).filter(([key]) => new RegExp(`(?<![.\\w])${key}\\b`).test(formula));
  return map(`${name} backward`, formula, Object.fromEntries(named), dy.shape);
}

/** y = formula(x). `dx` may use x, y and dy. */
function unary(name: string, formula: string, dx: string): (x: Tensor) => Tensor {
  return (x) => {
    const y = map(name, formula, { x });
    return record([x], y, (dy) => [gradient(name, dx, { x, y }, dy)]);
  };
}

/** y = formula(a, b), with broadcasting. `da` and `db` may use a, b, y and dy. */
function binary(name: string, formula: string, da: string, db: string): (a: Tensor, b: Operand) => Tensor {
  return (a, b) => {
    const y = map(name, formula, { a, b });
    const inputs = typeof b === "number" ? [a] : [a, b];
    return record(inputs, y, (dy) =>
      inputs.map((input, index) => sumTo(gradient(name, [da, db][index], { a, b, y }, dy), input.shape)),
    );
  };
}

export const add = binary("add", "a + b", "dy", "dy");
export const sub = binary("sub", "a - b", "dy", "-dy");
export const mul = binary("mul", "a * b", "dy * b", "dy * a");
export const div = binary("div", "a / b", "dy / b", "-dy * y / b");
export const pow = binary(
  "pow",
  "power(a, b)",
  "select(dy * b * power(a, b - 1), 0, b == 0)",
  "select(dy * y * log(a), 0, a == 0)",
);
// As in PyTorch, a tie gives each side half.
export const maximum = binary(
  "maximum",
  "keepNaN(a, keepNaN(b, max(a, b)))",
  "dy * (f32(a > b) + f32(a >= b)) / 2",
  "dy * (f32(b > a) + f32(b >= a)) / 2",
);
export const minimum = binary(
  "minimum",
  "keepNaN(a, keepNaN(b, min(a, b)))",
  "dy * (f32(a < b) + f32(a <= b)) / 2",
  "dy * (f32(b < a) + f32(b <= a)) / 2",
);

const atLeast = binary("clamp", "keepNaN(a, max(a, b))", "select(0, dy, a > b)", "0");
const atMost = binary("clamp", "keepNaN(a, min(a, b))", "select(0, dy, a < b)", "0");

/** Either bound may be left out. As in PyTorch, `x` gets no gradient at a bound that is a number, and half at a tensor. */
export function clamp(x: Tensor, min?: Operand | null, max?: Operand | null): Tensor {
  if (min == null && max == null) throw new InputError("clamp needs a min, a max or both.");
  const above = min == null ? x : (typeof min === "number" ? atLeast : maximum)(x, min);
  return max == null ? above : (typeof max === "number" ? atMost : minimum)(above, max);
}

export const neg = unary("neg", "-x", "-dy");
export const abs = unary("abs", "abs(x)", "dy * sign(x)");
export const exp = unary("exp", "keepNaN(x, exp(x))", "dy * y");
export const log = unary("log", "safeLog(x)", "dy / x");
export const sqrt = unary("sqrt", "sqrt(x)", "dy / (2 * y)");
export const sin = unary("sin", "cosSin(x).y", "dy * cosSin(x).x");
export const cos = unary("cos", "cosSin(x).x", "-dy * cosSin(x).y");
export const tanh = unary("tanh", "safeTanh(x)", "dy * (1 - y * y)");
export const sigmoid = unary("sigmoid", "keepNaN(x, sigmoid(x))", "dy * sigmoid(x) * sigmoid(-x)");
/** log(sigmoid(x)), finite for every finite x. */
export const logSigmoid = unary("logSigmoid", "keepNaN(x, logSigmoid(x))", "dy * sigmoid(-x)");
export const relu = unary("relu", "select(x, 0, x < 0)", "select(0, dy, y > 0)");
export const silu = unary("silu", "silu(x).x", "dy * silu(x).y");
export const gelu = unary("gelu", "gelu(x).x", "dy * gelu(x).y");
export const geluTanh = unary("geluTanh", "geluTanh(x).x", "dy * geluTanh(x).y");

function comparison(name: string, formula: string): (a: Tensor, b: Operand) => Tensor {
  return (a, b) => map(name, formula, { a: toFloats(a), b: toFloats(b) });
}

/** 1 where `a` is greater, else 0. Comparisons also take indices, up to 2^24, and pass no gradient. */
export const greater = comparison("greater", "f32(a > b)");
export const less = comparison("less", "f32(a < b)");
export const equal = comparison("equal", "f32(a == b)");
