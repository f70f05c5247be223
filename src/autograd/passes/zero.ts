// DDP, ZeRO and FSDP, as a rewrite of the fused graph. It knows no model. `optim/buckets.ts` decides what is sharded.
//
// - Overlap, as in DDP: each collective moves up to where its input is complete. Backward finishes the last layer's
//   gradients first, so those are sent while the earlier layers are still being computed.
// - Sharded weights (ZeRO-3) are all-gathered into a temporary buffer, just for the nodes that use them. As in FSDP,
//   one all-gather carries a layer's weights, and the next layer's are prefetched while this one is computed.
// - Sharded gradients (ZeRO-2) are accumulated in a temporary buffer, and then reduce-scattered to their owners.

import { InputError } from "../../errors.ts";
import { overlap, Persistent, type Region, type Shard, transient } from "../../gpu/storage.ts";
import { accumulateKernel, fillKernel } from "../../kernels/map.ts";
import type { Node, Value } from "../graph.ts";
import { collective } from "../ops/collectives.ts";

/** A buffer is released once this many other shards have been used. That spans a block's recomputation and backward. */
const MAX_OPEN = 6;

/** The largest all-gather message, in words: 256 MiB, which holds one layer of a 4B model in bf16. */
const ALL_GATHER_SIZE = 2 ** 26;

/** A full-size temporary buffer that replaces a sharded range in the nodes from `first` to `last`. */
interface Unsharded {
  readonly shard: Shard;
  readonly buffer: Value;
  readonly first: number;
  last: number;
}

const flat = (region: Region): Value => ({ shape: [region.size], region });

/** This rank's shard: a list of one value, or an empty list if the shard is empty. */
function localShards({ part, own }: Shard): Value[] {
  return own.size > 0 ? [flat({ storage: part, offset: 0, size: own.size })] : [];
}

export function distribute(nodes: readonly Node[], bf16: boolean): Node[] {
  return withUnshardedBuffers(withEarlyCollectives(nodes), bf16);
}

/** Collectives keep their order, which is then the same on every rank. */
function withEarlyCollectives(nodes: readonly Node[]): Node[] {
  const ordered: Node[] = [];
  for (const node of nodes) {
    const regions = [...node.inputs, ...node.outputs].map(({ region }) => region);
    const mustPrecede = ({ kernel, inputs, outputs }: Node): boolean =>
      kernel.exchange !== undefined ||
      [...inputs, ...outputs].some(({ region }) => regions.some((own) => overlap(own, region)));
    ordered.splice(node.kernel.exchange ? ordered.findLastIndex(mustPrecede) + 1 : ordered.length, 0, node);
  }
  return ordered;
}

/** Redirects each use of a sharded range to a temporary buffer, and opens a new one if there is none. */
class Unsharder {
  readonly all: Unsharded[] = [];
  /** Least recently used first. */
  #open: Unsharded[] = [];

  redirect(value: Value, at: number): Value {
    const { storage, offset, size } = value.region;
    const shard = storage instanceof Persistent && storage.shardAt(offset);
    if (!shard) return value;
    let unsharded = this.#open.find((open) => open.shard === shard);
    if (!unsharded) {
      unsharded = { shard, buffer: flat(transient(shard.whole.size)), first: at, last: at };
      this.all.push(unsharded);
    }
    unsharded.last = at;
    this.#open = [...this.#open.filter((open) => open !== unsharded), unsharded].slice(-MAX_OPEN);
    const region = { storage: unsharded.buffer.region.storage, offset: offset - shard.whole.offset, size };
    return { shape: value.shape, dtype: value.dtype, region };
  }
}

/** Groups consecutive buffers by layer. Backward's nodes name no layer, so a shard keeps that of its last use. */
function byLayer(buffers: readonly Unsharded[], nodes: readonly Node[]): Unsharded[][] {
  const layerOf = new Map<Shard, number | undefined>();
  const layers: Unsharded[][] = [];
  let previous: number | undefined;
  for (const unsharded of buffers) {
    const layer = nodes[unsharded.first].site.layer ?? layerOf.get(unsharded.shard);
    layerOf.set(unsharded.shard, layer);
    if (layer === undefined || layer !== previous) layers.push([]);
    layers[layers.length - 1].push(unsharded);
    previous = layer;
  }
  return layers;
}

function withUnshardedBuffers(nodes: readonly Node[], bf16: boolean): Node[] {
  const [weights, gradients] = [new Unsharder(), new Unsharder()];
  const places = nodes.map((node, at) => {
    const inputs = node.inputs.map((value) => weights.redirect(value, at));
    const outputs = node.outputs.map((value) => gradients.redirect(value, at));
    if (node.epilogue !== "accumulate" && outputs.some((value, index) => value !== node.outputs[index])) {
      throw new InputError(
        `"${node.kernel.name}" writes to a tensor that is sharded across ranks. Use a lower \`zero\`.`,
      );
    }
    return { before: [] as Node[], node: { ...node, inputs, outputs }, after: [] as Node[] };
  });
  function insert(side: "before" | "after", at: number, node: Omit<Node, "id" | "site">): void {
    places[at][side].push({ ...node, id: nodes[at].id, site: nodes[at].site });
  }

  // Prefetch: a layer's all-gather starts when the previous layer does.
  const allGather = collective({ call: "allGather", messageSize: ALL_GATHER_SIZE });
  const layers = byLayer(weights.all, nodes);
  for (const [index, layer] of layers.entries()) {
    const inputs = layer.flatMap(({ shard }) => localShards(shard));
    const outputs = layer.map(({ buffer }) => buffer);
    insert("before", (layers[index - 1] ?? layer)[0].first, { kernel: allGather, inputs, outputs });
  }

  const byEnd = gradients.all.toSorted((a, b) => a.last - b.last);
  const reduceScatter = collective({ call: "reduceScatter", bf16 });
  const sums = byEnd.map(({ shard, buffer, first, last }) => {
    insert("before", first, { kernel: fillKernel(buffer.shape, 0), inputs: [], outputs: [buffer], epilogue: "write" });
    const outputs = localShards(shard).map(({ region }) => flat(transient(region.size)));
    insert("after", last, { kernel: reduceScatter, inputs: [buffer], outputs });
    return outputs;
  });
  for (const [index, [sum]] of sums.entries()) {
    if (!sum) continue;
    // The sum is added to this rank's shard only after the next buffer is complete, so the GPU need not wait for it.
    const at = byEnd[index + 1]?.last ?? nodes.length - 1;
    const outputs = localShards(byEnd[index].shard);
    insert("after", at, { kernel: accumulateKernel(sum.region.size), inputs: [sum], outputs, epilogue: "accumulate" });
  }
  return places.flatMap(({ before, node, after }) => [...before, node, ...after]);
}
