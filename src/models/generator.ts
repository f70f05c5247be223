// Generation with a KV cache. Each layer keeps the keys and values of the tokens so far, so a new token costs one row
// of work. Two programs do everything: one reads the prompt in chunks, and one takes a single token.

import { Compiler } from "../autograd/compile.ts";
import { uploaded } from "../autograd/create.ts";
import { embedding } from "../autograd/ops/vocabulary.ts";
import { dispose, residentZeros } from "../autograd/resident.ts";
import { type Tensor, withRecording } from "../autograd/tensor.ts";
import { hash32 } from "../data/random.ts";
import { encodeMask } from "../kernels/attention-mask.ts";
import type { Decoder, Tokens } from "./decoder.ts";
import { type Sampling, sampleToken } from "./sampling.ts";

const PROMPT_CHUNK = 32;

export interface Generation extends Sampling {
  readonly maxNewTokens: number;
  readonly seed: number;
  /** Generation ends at one of these, which is not returned. */
  readonly stopIds: readonly number[];
  readonly signal?: AbortSignal;
}

export async function* generateIds(
  model: Decoder,
  prompt: readonly number[],
  options: Generation,
): AsyncGenerator<number> {
  const cache = new Cache(model, prompt.length + options.maxNewTokens);
  try {
    let unread = prompt;
    for (let made = 0; made < options.maxNewTokens && !options.signal?.aborted; made++) {
      const id = sampleToken(await cache.extend(unread), options, hash32(options.seed, made) / 2 ** 32);
      if (options.stopIds.includes(id)) return;
      yield id;
      unread = [id];
    }
  } finally {
    cache.dispose();
  }
}

export class Cache {
  readonly #layers: (readonly [Tensor, Tensor])[];
  readonly #capacity: number;
  readonly #program: Compiler<[Tokens, Tensor], Tensor>;
  #length = 0;

  constructor(
    private readonly model: Decoder,
    tokens: number,
  ) {
    const { kvHeads, headWidth } = model.config;
    // The filler at the end of a chunk is written too, and later overwritten.
    this.#capacity = tokens + PROMPT_CHUNK;
    const table = (): Tensor => residentZeros(model.device, "a KV cache", [this.#capacity, kvHeads, headWidth]);
    this.#layers = model.blocks.map(() => [table(), table()]);
    this.#program = new Compiler((chunk: Tokens, last: Tensor) =>
      withRecording(false, () => model.logits(embedding([model.forward(chunk, { cache: this.#layers })], last))),
    );
  }

  /** Reads more tokens, and gives the logits after the last. */
  async extend(ids: readonly number[]): Promise<Float32Array> {
    const size = ids.length === 1 ? 1 : PROMPT_CHUNK;
    const logits = await this.#read(ids.slice(0, size), size);
    return ids.length > size ? this.extend(ids.slice(size)) : ((await logits.read()) as Float32Array);
  }

  #read(ids: readonly number[], size: number): Promise<Tensor> {
    const { device, config } = this.model;
    const start = this.#length;
    this.#length += ids.length;
    const column = (data: Uint32Array): Tensor => uploaded(device, data, [data.length]);
    // Past the context that it was trained on, a token sees only the latest ones, at distances that it knows.
    const mask = encodeMask(size, this.#capacity, (i) => [Math.max(0, start + i + 1 - config.context), start + i + 1]);
    const chunk = {
      ids: column(Uint32Array.from({ length: size }, (_, i) => ids[i] ?? 0)),
      positions: column(Uint32Array.from({ length: size }, (_, i) => start + i)),
      mask: column(mask),
    };
    return this.#program.run([chunk, column(Uint32Array.of(ids.length - 1))]);
  }

  dispose(): void {
    this.#program.dispose();
    this.#layers.flat().forEach(dispose);
  }
}
