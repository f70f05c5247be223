// Fusion. An addition reads two values and writes a third, and does almost nothing with them. Where a kernel's result
// is only ever added to something, the kernel can do that as it stores the result. This one rewrite removes the
// additions of biases, adapters and the residual stream, the sums of backward, and the copies of gradients into the
// optimizer's buffers.

import { addendsOf, MOST_BINDINGS } from "../../gpu/kernel.ts";
import { Persistent, type Storage } from "../../gpu/storage.ts";
import { fillKernel } from "../../kernels/map.ts";
import type { Node, Value } from "../graph.ts";

/** A result counts as read. */
export function countReaders(graph: readonly Node[], results: readonly Value[]): Map<Storage, number> {
  const readers = new Map<Storage, number>();
  for (const { region } of [...graph.flatMap((node) => node.inputs), ...results]) {
    readers.set(region.storage, (readers.get(region.storage) ?? 0) + 1);
  }
  return readers;
}

export function fuse(graph: readonly Node[], results: readonly Value[]): Node[] {
  const readers = countReaders(graph, results);
  const nodes: Node[] = [];
  /** Places in `nodes`: where each storage was last written, and last used by anything but an accumulation. */
  const written = new Map<Storage, number>();
  const used = new Map<Storage, number>();
  const writtenAt = (value: Value): number => written.get(value.region.storage) ?? -1;

  /** Whether the node that makes `value` could store it elsewhere, since nothing else reads it. */
  function isFree(value: Value): boolean {
    const producer = nodes[writtenAt(value)];
    const { storage, size } = value.region;
    if (!producer?.epilogue || producer.epilogue === "accumulate") return false;
    if (storage instanceof Persistent || readers.get(storage) !== 1) return false;
    return producer.outputs[0].region.storage === storage && producer.outputs[0].region.size === size;
  }

  function tryToFuse(node: Node): boolean {
    const [output] = node.outputs;
    const isSum = node.kernel.name === "add" && node.inputs.length === 2;
    if (!isSum && node.epilogue !== "accumulate") return false;
    const [latest, other] = node.inputs.toSorted((a, b) => writtenAt(b) - writtenAt(a));
    if (!isFree(latest) || latest.region.size !== output.region.size) return false;
    const at = writtenAt(latest);
    const fused = isSum ? withAddend(nodes[at], other, output) : withAccumulation(nodes[at]);
    // Neither may move up past something that it has to wait for.
    if (!fused || (isSum ? writtenAt(other) === at : (used.get(output.region.storage) ?? -1) >= at)) return false;
    nodes[at] = { ...fused, outputs: fused.outputs.with(0, output) };
    if (isSum) used.set(other.region.storage, Math.max(at, used.get(other.region.storage) ?? -1));
    written.set(output.region.storage, Math.max(at, writtenAt(output)));
    return true;
  }

  for (const node of graph) {
    if (tryToFuse(node)) continue;
    const at = nodes.push(node) - 1;
    for (const { region } of node.outputs) written.set(region.storage, at);
    const uses = node.epilogue === "accumulate" ? node.inputs : [...node.inputs, ...node.outputs];
    for (const { region } of uses) used.set(region.storage, at);
  }
  return nodes.flatMap(clearIfSparse);
}

function withAccumulation(producer: Node): Node | undefined {
  return producer.epilogue === "write" ? { ...producer, epilogue: "accumulate" } : undefined;
}

function withAddend(producer: Node, addend: Value, sum: Value): Node | undefined {
  const { kernel, inputs, outputs, epilogue } = producer;
  const { storage, offset, size } = addend.region;
  const kind = size === sum.region.size ? "add" : isRowOf(addend, sum) && "bias";
  // Whether it can be fused may depend on the batch, and spread weights must be used in one order on all ranks.
  const isSpread = storage instanceof Persistent && storage.shardAt(offset);
  if (!kind || isSpread || kernel.stores === "sparse" || inputs.length + outputs.length === MOST_BINDINGS) return;
  return { ...producer, inputs: [...inputs, addend], epilogue: [...addendsOf(epilogue), kind] };
}

/** Kernels may store four numbers at a time, and those must lie in one row. */
function isRowOf({ shape, region }: Value, whole: Value): boolean {
  const row = shape.slice(shape.findIndex((length) => length > 1));
  return region.size % 4 === 0 && row.every((length, axis) => length === whole.shape.at(axis - row.length));
}

/** A kernel that stores only some elements needs zeros in the others. */
function clearIfSparse(node: Node): Node[] {
  if (node.kernel.stores !== "sparse" || node.epilogue !== "write") return [node];
  const [output] = node.outputs;
  const kernel = fillKernel(output.shape, 0);
  return [{ ...node, kernel, inputs: [], outputs: [output] }, node];
}
