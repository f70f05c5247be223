// Epilogue fusion. An addition is memory-bound: it reads two values and writes a third, with almost no arithmetic. If a
// kernel's result is only ever added to something, the kernel can add as it stores, in its *epilogue*. This one rewrite
// removes the additions of biases, LoRA adapters and residuals, the sums in backward, and gradient accumulation.

import { addendsOf, MAX_BINDINGS } from "../../gpu/kernel.ts";
import { Persistent, type Storage } from "../../gpu/storage.ts";
import { fillKernel } from "../../kernels/map.ts";
import type { Node, Value } from "../graph.ts";
import { Rewrite, readOnce } from "./rewrite.ts";

export function fuse(graph: readonly Node[], results: readonly Value[]): Node[] {
  const isReadOnce = readOnce(graph, results);
  const fused = new Rewrite();
  /** The position of each storage's last use, not counting accumulations into it, whose order is free. */
  const lastUse = new Map<Storage, number>();
  const usedAt = ({ region }: Value): number => lastUse.get(region.storage) ?? -1;

  /** The node that writes `value`, if it has an epilogue and could store elsewhere because nothing else reads it. */
  function fusableWriter(value: Value): Node | undefined {
    const writer = fused.writerOf(value);
    const { storage, size } = value.region;
    if (!writer?.epilogue || writer.epilogue === "accumulate") return;
    if (storage instanceof Persistent || !isReadOnce(value)) return;
    const { region } = writer.outputs[0];
    return region.storage === storage && region.size === size ? writer : undefined;
  }

  /** Moves `output = latest + other`, or `output += latest`, into the epilogue of the node that writes `latest`. */
  function tryToFuse({ kernel, inputs, outputs: [output], epilogue }: Node): boolean {
    const isSum = kernel.name === "add" && inputs.length === 2;
    if (!isSum && epilogue !== "accumulate") return false;
    const [latest, other] = inputs.toSorted((a, b) => fused.writtenAt(b) - fused.writtenAt(a));
    const [writer, at] = [fusableWriter(latest), fused.writtenAt(latest)];
    if (!writer || latest.region.size !== output.region.size) return false;
    // A sum needs `other` to be ready by then. An accumulation must not move up past a use of its target.
    if (isSum ? fused.writtenAt(other) === at : usedAt(output) >= at) return false;
    const node = isSum ? withAddend(writer, other, output) : withAccumulation(writer);
    if (!node) return false;
    fused.replace(at, { ...node, outputs: node.outputs.with(0, output) });
    if (isSum) lastUse.set(other.region.storage, Math.max(at, usedAt(other)));
    return true;
  }

  for (const node of graph) {
    if (tryToFuse(node)) continue;
    const at = fused.append(node);
    const uses = node.epilogue === "accumulate" ? node.inputs : [...node.inputs, ...node.outputs];
    for (const { region } of uses) lastUse.set(region.storage, at);
  }
  return fused.nodes().flatMap(clearIfSparse);
}

function withAccumulation(writer: Node): Node | undefined {
  return writer.epilogue === "write" ? { ...writer, epilogue: "accumulate" } : undefined;
}

function withAddend(writer: Node, addend: Value, sum: Value): Node | undefined {
  const { kernel, inputs, outputs, epilogue } = writer;
  const { storage, offset, size } = addend.region;
  const kind = size === sum.region.size ? "add" : isRowOf(addend, sum) && "bias";
  // Fusion may depend on the batch's shape, but all ranks must use sharded weights in the same order.
  const isSharded = storage instanceof Persistent && storage.shardAt(offset);
  if (!kind || isSharded || kernel.stores === "sparse" || inputs.length + outputs.length === MAX_BINDINGS) return;
  return { ...writer, inputs: [...inputs, addend], epilogue: [...addendsOf(epilogue), kind] };
}

/** Whether a value is a bias for `whole`. Kernels may store a vec4f at a time, which must lie within one row. */
function isRowOf({ shape, region }: Value, whole: Value): boolean {
  const row = shape.slice(shape.findIndex((length) => length > 1));
  return region.size % 4 === 0 && row.every((length, axis) => length === whole.shape.at(axis - row.length));
}

/** A sparse kernel, such as the embedding's backward, stores only some elements. The others must be zeroed first. */
function clearIfSparse(node: Node): Node[] {
  if (node.kernel.stores !== "sparse" || node.epilogue !== "write") return [node];
  const [output] = node.outputs;
  const kernel = fillKernel(output.shape, 0);
  return [{ ...node, kernel, inputs: [], outputs: [output] }, node];
}
