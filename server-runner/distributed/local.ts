// The collectives on one machine, with nothing to install. Every rank has a link to every other, so each part goes
// straight to its owner, which adds the parts in the ranks' order. An all-reduce is that, and then an all-gather.

import { bytesOf, type Collective } from "../../src/gpu/index.ts";
import type { Link } from "./mesh.ts";

/** How much of a part travels at once, where it cannot land in its final place. It stays in the CPU's cache. */
const PIECE_BYTES = 2 ** 19;

export class LocalCollective implements Collective {
  readonly size: number;
  /** A landing place for each rank's piece. */
  readonly #pieces: Float32Array[];

  constructor(
    readonly rank: number,
    private readonly links: readonly Link[],
  ) {
    this.size = links.length + 1;
    this.#pieces = Array.from({ length: this.size }, () => new Float32Array(PIECE_BYTES / 4));
  }

  async allReduce(values: Float32Array): Promise<void> {
    await this.reduceScatter(values);
    await this.#gather(this.#partsOf(values));
  }

  reduceScatter(values: Float32Array): Promise<void> {
    const parts = this.#partsOf(values);
    return this.#scatter(parts, (start, end) => {
      const own = parts[this.rank].subarray(start, end);
      const sums = new Float32Array(own.buffer, own.byteOffset, own.length / 4);
      const terms = this.#pieces.map((piece, rank) => (rank === this.rank ? sums : piece));
      // Only the last addition may overwrite this rank's own term.
      let total = terms[0];
      for (let rank = 1; rank < this.size; rank++) {
        const target = rank === this.size - 1 ? sums : terms[0];
        add(target, total, terms[rank], sums.length);
        total = target;
      }
    });
  }

  allGather(bytes: Uint8Array): Promise<void> {
    return this.#gather(this.#partsOf(bytes));
  }

  allToAll(bytes: Uint8Array): Promise<void> {
    const parts = this.#partsOf(bytes);
    return this.#scatter(parts, (start, end) => {
      for (const { peer } of this.links) parts[peer].set(bytesOf(this.#pieces[peer]).subarray(0, end - start), start);
    });
  }

  async broadcast(bytes: Uint8Array, root: number): Promise<void> {
    if (root === this.rank) await Promise.all(this.links.map((link) => link.send(bytes)));
    else await this.links.find(({ peer }) => peer === root)?.receive(bytes);
  }

  /** Where the length does not divide, the last parts are shorter. */
  #partsOf(array: Float32Array | Uint8Array): Uint8Array[] {
    const length = Math.ceil(array.length / this.size);
    return Array.from({ length: this.size }, (_, rank) => bytesOf(array.subarray(rank * length, (rank + 1) * length)));
  }

  async #gather(parts: Uint8Array[]): Promise<void> {
    await Promise.all(this.links.flatMap((link) => [link.send(parts[this.rank]), link.receive(parts[link.peer])]));
  }

  /** Sends each rank its part, a piece at a time. `landed` is called when the others' pieces of this rank's are here. */
  async #scatter(parts: Uint8Array[], landed: (start: number, end: number) => void): Promise<void> {
    for (let start = 0; start < parts[0].length; start += PIECE_BYTES) {
      const pieceOf = (rank: number): Uint8Array => parts[rank].subarray(start, start + PIECE_BYTES);
      const { length } = pieceOf(this.rank);
      await Promise.all(
        this.links.flatMap((link) => [
          link.send(pieceOf(link.peer)),
          link.receive(bytesOf(this.#pieces[link.peer]).subarray(0, length)),
        ]),
      );
      if (length > 0) landed(start, start + length);
    }
  }
}

function add(sums: Float32Array, a: Float32Array, b: Float32Array, length: number): void {
  for (let i = 0; i < length; i++) sums[i] = a[i] + b[i];
}
