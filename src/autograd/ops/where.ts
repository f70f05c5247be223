// Chooses between two tensors by a condition. Multiplying by a mask would not do, since 0 times infinity is NaN.

import { checkArguments } from "../../arguments.ts";
import { record, type Tensor } from "../tensor.ts";
import type { Operand } from "./arithmetic.ts";
import { map, sumTo } from "./broadcast.ts";
import { checkDtype } from "./checks.ts";

/** `a` where `condition` is not 0, else `b`, with broadcasting. The side that is not taken gets a gradient of 0. */
export function where(condition: Tensor, a: Operand, b: Operand): Tensor {
  checkArguments("where", arguments);
  checkDtype("where", "f32", condition);
  const y = map("where", "select(b, a, condition != 0)", { condition, a, b });
  const inputs = [a, b].map((side) => (typeof side === "number" ? condition : side));
  return record(inputs, y, (dy) => [
    typeof a === "number" ? undefined : sumTo(where(condition, dy, 0), a.shape),
    typeof b === "number" ? undefined : sumTo(where(condition, 0, dy), b.shape),
  ]);
}
