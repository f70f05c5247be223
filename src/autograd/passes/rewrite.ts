// What the passes share. A pass copies a graph node by node, and may merge a node into the one that wrote its input.

import type { Storage } from "../../gpu/storage.ts";
import type { Node, Value } from "../graph.ts";

/** The graph that a pass has built so far, with the position of each storage's last writer. */
export class Rewrite {
  readonly #nodes: (Node | undefined)[] = [];
  readonly #writtenAt = new Map<Storage, number>();

  /** -1 if no node has written the value's storage. */
  writtenAt({ region }: Value): number {
    return this.#writtenAt.get(region.storage) ?? -1;
  }

  writerOf(value: Value): Node | undefined {
    return this.#nodes[this.writtenAt(value)];
  }

  /** Returns the node's position. */
  append(node: Node): number {
    this.replace(this.#nodes.length, node);
    return this.#nodes.length - 1;
  }

  /** `undefined` removes the node. The others keep their positions. */
  replace(at: number, node: Node | undefined): void {
    this.#nodes[at] = node;
    for (const output of node?.outputs ?? []) {
      this.#writtenAt.set(output.region.storage, Math.max(at, this.writtenAt(output)));
    }
  }

  nodes(): Node[] {
    return this.#nodes.filter((node) => node !== undefined);
  }
}

/** Tells whether a value is read by exactly one node, and is not a result of the graph. */
export function readOnce(graph: readonly Node[], results: readonly Value[]): (value: Value) => boolean {
  const reads = new Map<Storage, number>();
  for (const { region } of [...graph.flatMap((node) => node.inputs), ...results]) {
    reads.set(region.storage, (reads.get(region.storage) ?? 0) + 1);
  }
  return ({ region }) => reads.get(region.storage) === 1;
}

/** Whether `value` is a whole transient storage, which `node` writes as its first output. */
export function isWholeOutput({ outputs: [{ region }] }: Node, { region: { storage, size } }: Value): boolean {
  return storage.kind === "transient" && storage.size === size && region.storage === storage && region.size === size;
}
