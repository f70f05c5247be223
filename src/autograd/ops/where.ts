// Chooses between two tensors by a condition. Multiplying by a mask would not do, since 0 times infinity is NaN.

import { checkArguments } from "../../arguments.ts";
import { record, type Tensor } from "../tensor.ts";
import type { Operand } from "./arithmetic.ts";
import { map, sumTo, toFloats } from "./broadcast.ts";
import { checkDtype } from "./checks.ts";

/** `a` where `condition` is not 0, else `b`, with broadcasting. The side that is not taken gets a gradient of 0. */
export function where(condition: Tensor, a: Operand, b: Operand): Tensor {
  checkArguments("where", arguments);
  const mask = toFloats(condition);
  checkDtype("where", "f32", mask);
  const y = map("where", "select(b, a, mask != 0)", { mask, a, b });
  const inputs = [a, b].map((side) => (typeof side === "number" ? mask : side));
  return record(inputs, y, (dy) => [
    typeof a === "number" ? undefined : sumTo(where(mask, dy, 0), a.shape),
    typeof b === "number" ? undefined : sumTo(where(mask, 0, dy), b.shape),
  ]);
}
