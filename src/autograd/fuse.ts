// Fusion. An addition reads two values and writes a third, and does almost nothing with them. Where a kernel's result
// is only ever added to something, the kernel can do that as it stores the result. This one rewrite removes the
// residual additions, the sums of backward, and the copies of gradients into the optimizer's buffers.

import { Resident, type Storage } from "../gpu/storage.ts";
import { fillKernel } from "../kernels/map.ts";
import type { Node, Value } from "./graph.ts";

export function fuse(graph: readonly Node[], results: readonly Value[]): Node[] {
  const readers = new Map<Storage, number>();
  for (const { region } of [...graph.flatMap((node) => node.inputs), ...results]) {
    readers.set(region.storage, (readers.get(region.storage) ?? 0) + 1);
  }
  const nodes: Node[] = [];
  /** Places in `nodes`: where each storage was last written, and last used by anything but an accumulation. */
  const written = new Map<Storage, number>();
  const used = new Map<Storage, number>();
  const writtenAt = (value: Value): number => written.get(value.region.storage) ?? -1;

  /** Whether the node that makes `value` could store it elsewhere, since nothing else reads it. */
  function isFree(value: Value): boolean {
    const producer = nodes[writtenAt(value)];
    const { storage, size } = value.region;
    if (producer?.epilogue !== "write" || storage instanceof Resident || readers.get(storage) !== 1) return false;
    return producer.outputs[0].region.storage === storage && producer.outputs[0].region.size === size;
  }

  function tryToFuse({ kernel, inputs, outputs: [output], epilogue }: Node): boolean {
    const isSum =
      kernel.name === "add" && inputs.length === 2 && inputs.every((x) => x.region.size === output.region.size);
    if (!isSum && epilogue !== "accumulate") return false;
    const [latest, other] = inputs.toSorted((a, b) => writtenAt(b) - writtenAt(a));
    const at = writtenAt(latest);
    if (!isFree(latest)) return false;
    // A bias is fused only for a batch of one row, and spread weights must be used in one order on all ranks.
    if (isSum && other.region.storage instanceof Resident && other.region.storage.shardAt(other.region.offset))
      return false;
    const producer = nodes[at];
    if (
      isSum
        ? producer.kernel.stores === "sparse" || writtenAt(other) === at
        : (used.get(output.region.storage) ?? -1) >= at
    ) {
      return false;
    }
    nodes[at] = {
      ...producer,
      inputs: isSum ? [...producer.inputs, other] : producer.inputs,
      outputs: producer.outputs.with(0, output),
      epilogue: isSum ? "add" : "accumulate",
    };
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

/** A kernel that stores only some elements needs zeros in the others. */
function clearIfSparse(node: Node): Node[] {
  if (node.kernel.stores !== "sparse" || node.epilogue !== "write") return [node];
  const [output] = node.outputs;
  const kernel = fillKernel(output.shape, 0);
  return [{ ...node, kernel, inputs: [], outputs: [output] }, node];
}
