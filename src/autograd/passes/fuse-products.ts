// LoRA's layer is x W^T + h B^T, and its input's gradient is such a sum too. As two kernels, one result is written in f32
// and read again, which for a thin h costs more than its product. One matmul over both depths, end to end, avoids that.

import { addendsOf, MOST_BINDINGS } from "../../gpu/kernel.ts";
import type { Storage } from "../../gpu/storage.ts";
import type { Node, Value } from "../graph.ts";
import { countReaders } from "./fuse.ts";

/** For a fused graph, in which the later of the two products adds the other's result as it stores its own. */
export function fuseProducts(graph: readonly Node[], results: readonly Value[]): Node[] {
  const readers = countReaders(graph, results);
  const nodes: (Node | undefined)[] = [...graph];
  const written = new Map<Storage, number>();
  const writtenAt = ({ region }: Value): number => written.get(region.storage) ?? -1;

  /** The node that makes `addend`, if it could as well run now. */
  function movableProducer(addend: Value): Node | undefined {
    const producer = nodes[writtenAt(addend)];
    const { storage, size } = addend.region;
    if (producer?.epilogue !== "write" || storage.kind !== "transient" || readers.get(storage) !== 1) return undefined;
    const isWhole = storage.size === size && producer.outputs[0].region.size === size;
    return isWhole && producer.inputs.every((input) => writtenAt(input) < writtenAt(addend)) ? producer : undefined;
  }

  for (const [at, node] of graph.entries()) {
    const [kind, ...otherKinds] = addendsOf(node.epilogue);
    const [addend, ...otherAddends] = node.inputs.slice(2);
    const hasRoom = node.inputs.length + 1 + node.outputs.length <= MOST_BINDINGS;
    const producer = node.kernel.plusProduct && kind === "add" && hasRoom && movableProducer(addend);
    const fused = producer && (sumOf(node, producer) ?? sumOf(producer, node));
    if (fused) {
      const epilogue = otherKinds.length > 0 ? otherKinds : "write";
      nodes[writtenAt(addend)] = undefined;
      nodes[at] = { ...node, kernel: fused.kernel, inputs: [...fused.inputs, ...otherAddends], epilogue };
    }
    for (const { region } of node.outputs) written.set(region.storage, at);
  }
  return nodes.filter((node) => node !== undefined);
}

function sumOf(deep: Node, thin: Node): Pick<Node, "kernel" | "inputs"> | undefined {
  const inputs = [deep, thin].flatMap((node) => node.inputs.slice(0, 2));
  const sameTypes = [0, 1].every((at) => inputs[at].dtype === inputs[at + 2]?.dtype);
  const kernel = deep.kernel.plusProduct?.(thin.kernel, sameTypes);
  return kernel && { kernel, inputs };
}
