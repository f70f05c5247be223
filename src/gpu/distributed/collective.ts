// The port through which ranks talk. A *rank* is one process with one GPU, and a *collective* is a call that all ranks
// make together. A host supplies them; a tab, or a single GPU, is one rank that has nobody to talk to.

/**
 * Every rank makes the same calls in the same order, one at a time, with arrays of the same length. Where an array has
 * *parts*, it has one for each rank, equal in length and in the ranks' order. A call that has lost a rank rejects, or
 * never ends; it never gives a wrong result.
 */
export interface Collective {
  readonly rank: number;
  readonly size: number;
  /** Replaces the values by their sums over the ranks. All ranks get the same bits, and the same in every run. */
  allReduce(values: Float32Array): Promise<void>;
  /** The same, but only for this rank's part. The other parts are left undefined. */
  reduceScatter(values: Float32Array): Promise<void>;
  /** Each rank has filled its own part, and gets the others'. */
  allGather(bytes: Uint8Array): Promise<void>;
  /** Part r goes to rank r, and is replaced by what rank r had for this one. */
  allToAll(bytes: Uint8Array): Promise<void>;
  /** Replaces the bytes by those of the rank `root`. */
  broadcast(bytes: Uint8Array, root: number): Promise<void>;
}

/** A collective on tensors, as a graph has it. `exchange.ts` cuts it into messages. */
export interface ExchangeKind {
  readonly call: "allReduce" | "reduceScatter" | "allGather";
  /** The values travel as bf16, and are summed in f32. */
  readonly bf16?: boolean;
  /** The most elements in a message. Default: 2^22. */
  readonly messageSize?: number;
  /** Asked at each run. If it says no, the exchange is left out. */
  when?(): boolean;
}

/** A rank whose calls change nothing. That is right for a single rank, and enough to plan for the first of many. */
export function loneRank(size = 1): Collective {
  const done = async (): Promise<void> => {};
  return { rank: 0, size, allReduce: done, reduceScatter: done, allGather: done, allToAll: done, broadcast: done };
}

export function bytesOf({ buffer, byteOffset, byteLength }: ArrayBufferView): Uint8Array {
  return new Uint8Array(buffer, byteOffset, byteLength);
}
