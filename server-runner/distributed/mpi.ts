// The collectives over MPI. Its blocking calls spin until every rank has come, on a core that others may need. Its
// non-blocking calls move only while they are polled, which is too slow for much data. So a small call is polled, with
// naps. A large one waits in that way for all ranks to arrive, and then blocks on a thread of its own.

import { setTimeout as sleep, setImmediate as turn } from "node:timers/promises";
import { promisify } from "node:util";
import { bytesOf, type Collective } from "../../src/gpu/index.ts";
import type { CollectiveName, MpiLibrary } from "./mpi-library.ts";

/** Chunks that fit the CPU's cache go about three times as fast as a whole large array. */
const CHUNK_BYTES = 2 ** 22;
const SMALL_BYTES = 2 ** 14;
/** A wait spins at first, then takes naps shorter than a timer can, and then uses timers. */
const [SPIN_MS, NAP_MS, NAPS_UNTIL_MS] = [0.05, 0.05, 5];
/** Any thread may call MPI, one at a time. */
const THREAD_SERIALIZED = 2;

const nothing = new Int32Array(new SharedArrayBuffer(4));

class MpiFailure extends Error {}

export class MpiCollective implements Collective {
  readonly rank: number;
  readonly size: number;
  /** A second communicator, so that one rank's exit is never matched with another rank's collective call. */
  readonly #farewell: unknown;
  readonly #request = new BigUint64Array(1);
  readonly #answer = new Int32Array(1);
  readonly #outgoing = new Uint8Array(CHUNK_BYTES);
  readonly #incoming = new Uint8Array(CHUNK_BYTES);
  /** The arguments of the call in progress. MPI holds their addresses, which the collector cannot know. */
  #inUse: unknown[] | undefined;

  /** Blocks until every rank has started. */
  constructor(private readonly mpi: MpiLibrary) {
    const { call, constants } = mpi;
    this.#check(call.Init_thread(null, null, THREAD_SERIALIZED, this.#answer));
    if (this.#answer[0] < THREAD_SERIALIZED) {
      throw new MpiFailure(`${mpi.version} was built without threads. Use another build.`, { cause: this.#answer[0] });
    }
    this.#check(call.Comm_set_errhandler(constants.WORLD, constants.ERRORS_RETURN));
    this.#check(call.Comm_rank(constants.WORLD, this.#answer));
    this.rank = this.#answer[0];
    this.#check(call.Comm_size(constants.WORLD, this.#answer));
    this.size = this.#answer[0];
    this.#check(call.Comm_dup(constants.WORLD, this.#request));
    this.#farewell = mpi.handleIn(this.#request);
  }

  allReduce(values: Float32Array): Promise<void> {
    const { IN_PLACE, FLOAT, SUM } = this.mpi.constants;
    return this.#inChunks("Allreduce", bytesOf(values), 1, (run, [chunk]) =>
      run(IN_PLACE, chunk, chunk.length / 4, FLOAT, SUM),
    );
  }

  reduceScatter(values: Float32Array): Promise<void> {
    const { FLOAT, SUM } = this.mpi.constants;
    return this.#inChunks("Reduce_scatter", bytesOf(values), this.size, (run, pieces) => {
      const counts = new Int32Array(this.size).fill(pieces[0].length / 4);
      return run(this.#pack(pieces), pieces[this.rank], counts, FLOAT, SUM);
    });
  }

  allGather(bytes: Uint8Array): Promise<void> {
    const { BYTE } = this.mpi.constants;
    return this.#inChunks("Allgather", bytes, this.size, async (run, pieces) => {
      await run(pieces[this.rank], pieces[0].length, BYTE, this.#incoming, pieces[0].length, BYTE);
      this.#unpack(pieces);
    });
  }

  allToAll(bytes: Uint8Array): Promise<void> {
    const { BYTE } = this.mpi.constants;
    return this.#inChunks("Alltoall", bytes, this.size, async (run, pieces) => {
      await run(this.#pack(pieces), pieces[0].length, BYTE, this.#incoming, pieces[0].length, BYTE);
      this.#unpack(pieces);
    });
  }

  broadcast(bytes: Uint8Array, root: number): Promise<void> {
    return this.#inChunks("Bcast", bytes, 1, (run, [chunk]) => run(chunk, chunk.length, this.mpi.constants.BYTE, root));
  }

  /** Ends MPI if all ranks come here in time. If not, the process just exits, and its launcher ends the others. */
  leave(patienceMs: number): void {
    if (this.#inUse || this.mpi.begin.Barrier(this.#farewell, this.#request) !== 0) return;
    const deadline = performance.now() + patienceMs;
    while (!this.#isDone()) {
      if (performance.now() > deadline) return;
      Atomics.wait(nothing, 0, 0, 2);
    }
    this.mpi.call.Finalize();
  }

  /** A chunk has an equal piece of each part. `run` calls the function, given all arguments but the communicator. */
  async #inChunks(
    name: CollectiveName,
    bytes: Uint8Array,
    parts: number,
    each: (run: (...args: unknown[]) => Promise<void>, pieces: Uint8Array[]) => Promise<void>,
  ): Promise<void> {
    const small = bytes.length <= SMALL_BYTES;
    if (!small) await this.#poll("Barrier", []);
    const run = (...args: unknown[]): Promise<void> => (small ? this.#poll(name, args) : this.#block(name, args));
    const [length, most] = [bytes.length / parts, 4 * Math.floor(CHUNK_BYTES / parts / 4)];
    for (let start = 0; start < length; start += most) {
      const end = Math.min(length, start + most);
      await each(
        run,
        Array.from({ length: parts }, (_, part) => bytes.subarray(part * length + start, part * length + end)),
      );
    }
  }

  async #poll(name: CollectiveName, args: unknown[]): Promise<void> {
    this.#inUse = args;
    this.#check(this.mpi.begin[name](...args, this.mpi.constants.WORLD, this.#request));
    for (const began = performance.now(); !this.#isDone(); ) {
      const waited = performance.now() - began;
      if (waited > NAPS_UNTIL_MS) await sleep(1);
      else if (waited > SPIN_MS) await turn(Atomics.wait(nothing, 0, 0, NAP_MS));
    }
    this.#inUse = undefined;
  }

  async #block(name: CollectiveName, args: unknown[]): Promise<void> {
    this.#inUse = args;
    const call: (...args: unknown[]) => Promise<unknown> = promisify(this.mpi.call[name].async);
    this.#check(Number(await call(...args, this.mpi.constants.WORLD)));
    this.#inUse = undefined;
  }

  #isDone(): boolean {
    this.#check(this.mpi.call.Test(this.#request, this.#answer, this.mpi.constants.NO_STATUS));
    return this.#answer[0] !== 0;
  }

  #pack(pieces: Uint8Array[]): Uint8Array {
    for (const [part, piece] of pieces.entries()) this.#outgoing.set(piece, part * piece.length);
    return this.#outgoing;
  }

  #unpack(pieces: Uint8Array[]): void {
    for (const [part, piece] of pieces.entries()) {
      piece.set(this.#incoming.subarray(part * piece.length, (part + 1) * piece.length));
    }
  }

  #check(code: number): void {
    if (code === 0) return;
    const text = Buffer.alloc(8192);
    this.mpi.call.Error_string(code, text, this.#answer);
    throw new MpiFailure(`MPI failed: ${text.toString("utf8", 0, this.#answer[0])}`, { cause: code });
  }
}
