// Operations between ranks. They are nodes like any other, except that the host runs them.

import type { ExchangeKind } from "../../gpu/distributed/collective.ts";
import { ownShare } from "../../gpu/distributed/shards.ts";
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

/** This rank's share of a flat persistent tensor: a list of one, or of none if the share is empty. */
export function sharesOf(x: Tensor): Tensor[] {
  const region = ownShare(x.region);
  return region.size > 0 ? [new Tensor(x.device, [region.size], x.dtype, region)] : [];
}

/** It has no derivative. */
export function sumOverRanks(x: Tensor): Tensor {
  return launch(collective({ call: "allReduce" }), [x], x.shape);
}

/** Replaces a persistent tensor by its sum over the ranks. */
export function allReduce(x: Tensor, options: Options): void {
  addNode(collective({ call: "allReduce", ...options }), [x], [x]);
}

/** The same, but only this rank's share of it is replaced. */
export function reduceScatter(x: Tensor, options: Options): void {
  addNode(collective({ call: "reduceScatter", ...options }), [x], sharesOf(x));
}

/** Fills in the other ranks' shares of a persistent tensor. */
export function allGather(x: Tensor): void {
  addNode(collective({ call: "allGather" }), sharesOf(x), [x]);
}
