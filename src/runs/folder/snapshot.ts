// A copy of a checkpoint's tensors in host memory, to be written while training goes on. Mapping fresh memory takes longer
// than copying into it. So the memory is kept from one save to the next, like the pinned staging buffers of PyTorch.

import type { FolderContent } from "../../io/folders.ts";

/** One array cannot hold a large model. */
const SLAB_BYTES = 2 ** 26;
/** The main thread is given back after each piece of this size. */
const PIECE_BYTES = 2 ** 21;

export class Snapshot {
  readonly #slabs: Uint8Array[] = [];
  #slab = 0;
  #used = 0;

  /** Touches the memory ahead of the first save, while the host would only wait for the GPU. */
  async reserve(bytes: number): Promise<void> {
    for (let done = 0; done < bytes; done += PIECE_BYTES) {
      this.#take(PIECE_BYTES).fill(0);
      await new Promise((resolve) => setTimeout(resolve));
    }
  }

  /** The streams are safetensors files in F32. The copy holds until the next one. `areFinite` covers the checked ones. */
  async copy(files: FolderContent, isChecked: (name: string) => boolean) {
    [this.#slab, this.#used] = [0, 0];
    const copy = { ...files };
    let areFinite = true;
    for (const [name, content] of Object.entries(files)) {
      if (typeof content === "string") continue;
      const chunks: Uint8Array[] = [];
      for await (const chunk of content) {
        const held = this.#take(chunk.length);
        held.set(chunk);
        // The first chunk is the header.
        if (chunks.length > 0 && isChecked(name)) areFinite &&= allFinite(held);
        chunks.push(held);
      }
      copy[name] = streamOf(chunks);
    }
    return { files: copy, areFinite };
  }

  #take(bytes: number): Uint8Array {
    while (this.#used + bytes > (this.#slabs[this.#slab]?.length ?? Infinity))
      [this.#slab, this.#used] = [this.#slab + 1, 0];
    this.#slabs[this.#slab] ??= new Uint8Array(Math.max(SLAB_BYTES, bytes));
    this.#used += bytes;
    return this.#slabs[this.#slab].subarray(this.#used - bytes, this.#used);
  }
}

/** Adding 1 to an f32's exponent carries into the sign bit only if it is all ones, as in a NaN or an infinity. */
function allFinite({ buffer, byteOffset, length }: Uint8Array): boolean {
  const bits = new Int32Array(buffer, byteOffset, length / 4);
  let carries = 0;
  for (let i = 0; i < bits.length; i++) carries |= (bits[i] & 0x7f800000) + 0x800000;
  return carries >= 0;
}

async function* streamOf(chunks: readonly Uint8Array[]): AsyncIterable<Uint8Array> {
  yield* chunks;
}
