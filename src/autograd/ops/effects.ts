// In-place operations on persistent tensors. They have no result and no derivative, and work only inside `compile`.

import { writeRowsKernel } from "../../kernels/embedding.ts";
import { accumulateKernel, fillKernel } from "../../kernels/map.ts";
import { addNode } from "../graph.ts";
import type { Tensor } from "../tensor.ts";
import { checkShapes } from "./checks.ts";

/** target += x */
export function accumulate(target: Tensor, x: Tensor): void {
  checkShapes(target.size === x.size, "accumulate", "the sizes must be equal", target, x);
  addNode(accumulateKernel(x.size), [x], [target], "accumulate");
}

export function clear(target: Tensor): void {
  addNode(fillKernel([target.size], 0), [], [target]);
}

/** table[ids[i]] = x[i], as for a KV cache. The ids must all differ. */
export function writeRows(table: Tensor, ids: Tensor, x: Tensor): void {
  const [rows] = table.shape;
  const width = table.size / rows;
  checkShapes(x.size === ids.size * width, "writeRows", "each id needs one row", table, ids, x);
  addNode(writeRowsKernel({ tokens: ids.size, width, firstId: 0, rows, vocabSize: rows }), [ids, x], [table]);
}
