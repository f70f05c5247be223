// Fuses LoRA's second matmul into its base layer's. The layer computes x W^T + h B^T, where h = x A^T, and the gradient
// of x is such a sum too. As two kernels, one result is written in f32 and read again, which costs more than the thin
// matmul itself. Concatenated along k they are one matmul: [x h] [W B]^T.

import { addendsOf, MAX_BINDINGS } from "../../gpu/kernel.ts";
import type { Node, Value } from "../graph.ts";
import { isWholeOutput, Rewrite, readOnce } from "./rewrite.ts";

/** Runs after `fuse`, so the later matmul already adds the earlier one's result in its epilogue. */
export function fuseProducts(graph: readonly Node[], results: readonly Value[]): Node[] {
  const isReadOnce = readOnce(graph, results);
  const fused = new Rewrite();

  /** The node that writes `addend`, if it can be delayed until now: none of its inputs has been overwritten since. */
  function delayableWriter(addend: Value): Node | undefined {
    const writer = fused.writerOf(addend);
    if (writer?.epilogue !== "write" || !isWholeOutput(writer, addend) || !isReadOnce(addend)) return;
    return writer.inputs.every((input) => fused.writtenAt(input) < fused.writtenAt(addend)) ? writer : undefined;
  }

  function tryToFuse(node: Node): Node | undefined {
    const [kind, ...otherKinds] = addendsOf(node.epilogue);
    const [addend, ...otherAddends] = node.inputs.slice(2);
    const hasRoom = node.inputs.length + 1 + node.outputs.length <= MAX_BINDINGS;
    const writer = node.kernel.plusProduct && kind === "add" && hasRoom && delayableWriter(addend);
    const sum = writer && (sumOf(node, writer) ?? sumOf(writer, node));
    if (!sum) return;
    fused.replace(fused.writtenAt(addend), undefined);
    const epilogue = otherKinds.length > 0 ? otherKinds : "write";
    return { ...node, kernel: sum.kernel, inputs: [...sum.inputs, ...otherAddends], epilogue };
  }

  for (const node of graph) fused.append(tryToFuse(node) ?? node);
  return fused.nodes();
}

function sumOf(base: Node, lowRank: Node): Pick<Node, "kernel" | "inputs"> | undefined {
  const inputs = [base, lowRank].flatMap((node) => node.inputs.slice(0, 2));
  const sameTypes = [0, 1].every((at) => inputs[at].dtype === inputs[at + 2]?.dtype);
  const kernel = base.kernel.plusProduct?.(lowRank.kernel, sameTypes);
  return kernel && { kernel, inputs };
}
