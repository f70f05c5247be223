// Collectives as graph nodes. They are scheduled like kernels, but the host runs them. None has a derivative.

import type { ExchangeKind } from "../../gpu/distributed/collective.ts";
import { localShard } from "../../gpu/distributed/shards.ts";
import type { Kernel } from "../../gpu/kernel.ts";
import { addNode } from "../graph.ts";
import { launch, Tensor } from "../tensor.ts";

type Options = Omit<ExchangeKind, "call">;

export function collective(exchange: ExchangeKind): Kernel {
  return {
    name: exchange.call,
    exchange,
    shader() {
      throw new Error(`${exchange.call} runs on the host.`);
    },
  };
}

/** This rank's shard of a flat persistent tensor: a list of one, or an empty list if the shard is empty. */
export function localShards(x: Tensor): Tensor[] {
  const region = localShard(x.region);
  return region.size > 0 ? [new Tensor(x.device, [region.size], x.dtype, region)] : [];
}

/** An all-reduce into a new tensor. */
export function sumOverRanks(x: Tensor): Tensor {
  return launch(collective({ call: "allReduce" }), [x], x.shape);
}

/** Replaces a persistent tensor by its sum over the ranks. */
export function allReduce(x: Tensor, options: Options): void {
  addNode(collective({ call: "allReduce", ...options }), [x], [x]);
}

/** Replaces only this rank's shard of a persistent tensor by its sum over the ranks. */
export function reduceScatter(x: Tensor, options: Options): void {
  addNode(collective({ call: "reduceScatter", ...options }), [x], localShards(x));
}

/** Fills in the other ranks' shards of a persistent tensor. */
export function allGather(x: Tensor): void {
  addNode(collective({ call: "allGather" }), localShards(x), [x]);
}
