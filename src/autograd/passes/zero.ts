// Fits a graph to several ranks, after fusion. It knows no model, so any graph can be spread.
//
// - A collective moves up to where its input is complete. Backward finishes the last layer's gradients first, so
//   those travel while the earlier layers are still being worked on.
// - A spread weight is gathered into a planned buffer just for the stretch of nodes that use it. As in FSDP, the weights
//   of one layer travel in one all-gather, and the next layer's are prefetched while this one is computed.
// - A spread gradient is added up in such a buffer, and then scattered to its owners.

import { InputError } from "../../errors.ts";
import { overlap, Persistent, type Region, type Shard, type Transient } from "../../gpu/storage.ts";
import { accumulateKernel, fillKernel } from "../../kernels/map.ts";
import type { Node, Value } from "../graph.ts";
import { collective } from "../ops/collectives.ts";

/** A stretch ends when this many other shards have been used since. That spans a block's recomputation and backward. */
const REACH = 6;

/** In words: 256 MiB, which holds a layer of a 4B model in bf16. */
const GATHER_SIZE = 2 ** 26;

/** The nodes, from `first` to `last`, that use one buffer in a shard's place. */
interface Stretch {
  readonly shard: Shard;
  readonly buffer: Transient;
  readonly first: number;
  last: number;
}

export function distribute(nodes: readonly Node[], bf16: boolean): Node[] {
  return withShardsInBuffers(withEarlyCollectives(nodes), bf16);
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

/** Follows the uses of shards through a graph, and gives each a value in its stretch's buffer. */
class Stretches {
  readonly all: Stretch[] = [];
  /** From the least recently used on. */
  #open: Stretch[] = [];

  redirect(value: Value, at: number): Value {
    const { storage, offset, size } = value.region;
    const shard = storage instanceof Persistent && storage.shardAt(offset);
    if (!shard) return value;
    let stretch = this.#open.find((open) => open.shard === shard);
    if (!stretch) {
      stretch = { shard, buffer: { kind: "transient", size: shard.whole.size }, first: at, last: at };
      this.all.push(stretch);
    }
    stretch.last = at;
    this.#open = [...this.#open.filter((open) => open !== stretch), stretch].slice(-REACH);
    const { shape, dtype } = value;
    return { shape, dtype, region: { storage: stretch.buffer, offset: offset - shard.whole.offset, size } };
  }
}

/** Runs of stretches in one layer. Backward's nodes name no layer, so there a shard has the one in which it was last used. */
function byLayer(stretches: readonly Stretch[], nodes: readonly Node[]): Stretch[][] {
  const layerOf = new Map<Shard, number | undefined>();
  const runs: Stretch[][] = [];
  let previous: number | undefined;
  for (const stretch of stretches) {
    const layer = nodes[stretch.first].site.layer ?? layerOf.get(stretch.shard);
    layerOf.set(stretch.shard, layer);
    if (layer === undefined || layer !== previous) runs.push([]);
    runs[runs.length - 1].push(stretch);
    previous = layer;
  }
  return runs;
}

function withShardsInBuffers(nodes: readonly Node[], bf16: boolean): Node[] {
  const [weights, gradients] = [new Stretches(), new Stretches()];
  const places = nodes.map((node, at) => {
    const inputs = node.inputs.map((value) => weights.redirect(value, at));
    const outputs = node.outputs.map((value) => gradients.redirect(value, at));
    if (node.epilogue !== "accumulate" && outputs.some((value, index) => value !== node.outputs[index])) {
      throw new InputError(
        `"${node.kernel.name}" writes to a tensor that is spread over the ranks. Use a lower \`zero\`.`,
      );
    }
    return { before: [] as Node[], node: { ...node, inputs, outputs }, after: [] as Node[] };
  });
  const flat = (storage: Region["storage"], size: number): Value => ({
    shape: [size],
    region: { storage, offset: 0, size },
  });
  const ownOf = ({ part, own }: Shard): Value[] => (own.size > 0 ? [flat(part, own.size)] : []);
  const added = (at: number, node: Pick<Node, "kernel" | "inputs" | "outputs" | "epilogue">): Node => ({
    ...{ id: nodes[at].id, site: nodes[at].site },
    ...node,
  });

  const gather = collective({ call: "allGather", messageSize: GATHER_SIZE });
  const layers = byLayer(weights.all, nodes);
  for (const [index, stretches] of layers.entries()) {
    const at = (layers[index - 1] ?? stretches)[0].first;
    const inputs = stretches.flatMap(({ shard }) => ownOf(shard));
    const outputs = stretches.map(({ buffer }) => flat(buffer, buffer.size));
    places[at].before.push(added(at, { kernel: gather, inputs, outputs }));
  }

  const byEnd = gradients.all.toSorted((a, b) => a.last - b.last);
  const scatter = collective({ call: "reduceScatter", bf16 });
  const sums = byEnd.map(({ shard, buffer, first, last }) => {
    const whole = flat(buffer, buffer.size);
    const fill = fillKernel(whole.shape, 0);
    places[first].before.push(added(first, { kernel: fill, inputs: [], outputs: [whole], epilogue: "write" }));
    const outputs = ownOf(shard).map(({ region: { size } }) => flat({ kind: "transient", size }, size));
    places[last].after.push(added(last, { kernel: scatter, inputs: [whole], outputs }));
    return outputs;
  });
  for (const [index, [sum]] of sums.entries()) {
    if (!sum) continue;
    // By the end of the next stretch it has arrived, and the GPU need not wait for it.
    const at = byEnd[index + 1]?.last ?? nodes.length - 1;
    const kernel = accumulateKernel(sum.region.size);
    places[at].after.push(
      added(at, { kernel, inputs: [sum], outputs: ownOf(byEnd[index].shard), epilogue: "accumulate" }),
    );
  }
  return places.flatMap(({ before, node, after }) => [...before, node, ...after]);
}
