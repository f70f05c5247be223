// The interface through which ranks communicate, like a process group in torch.distributed. A *rank* is one process
// with one GPU, and a *collective* is a call that all ranks make together. The host implements it, as the runner does
// in server-runner/distributed. A browser tab or a single GPU is a world of one rank.

/**
 * Every rank makes the same calls in the same order, one at a time, with arrays of the same length. An array is split
 * into equal *parts*, one for each rank, in rank order. If a rank is lost, a call rejects or never ends. It never gives
 * a wrong result.
 */
export interface Collective {
  readonly rank: number;
  readonly size: number;
  /** Replaces the values by their sums over the ranks. All ranks get the same bits, and the same in every run. */
  allReduce(values: Float32Array): Promise<void>;
  /** Sums only this rank's part. The other parts are left undefined. */
  reduceScatter(values: Float32Array): Promise<void>;
  /** Each rank has filled its own part, and gets the others'. */
  allGather(bytes: Uint8Array): Promise<void>;
  /** Part r goes to rank r, and is replaced by what rank r had for this one. */
  allToAll(bytes: Uint8Array): Promise<void>;
  /** Replaces the bytes by those of the rank `root`. */
  broadcast(bytes: Uint8Array, root: number): Promise<void>;
}

/** A collective on tensors, as a node of a graph. `messages.ts` splits it into messages. */
export interface ExchangeKind {
  readonly call: "allReduce" | "reduceScatter" | "allGather";
  /** Sends the values as bf16, and sums them in f32. Not for an all-gather. */
  readonly bf16?: boolean;
  /** The most elements in a message. Default: 2^22. */
  readonly messageSize?: number;
  /** Checked on each run. If it is false the collective is skipped, as under DDP's `no_sync`. */
  when?(): boolean;
}

/** Collectives that do nothing. That is correct for a single rank, and enough to plan a run as rank 0 of many. */
export function loneRank(size = 1): Collective {
  const done = async (): Promise<void> => {};
  return { rank: 0, size, allReduce: done, reduceScatter: done, allGather: done, allToAll: done, broadcast: done };
}

export function bytesOf({ buffer, byteOffset, byteLength }: ArrayBufferView): Uint8Array {
  return new Uint8Array(buffer, byteOffset, byteLength);
}
