// Generation with a KV cache. Each layer keeps the keys and values of the tokens so far, so a new token costs one row
// of work. Two programs do everything: one reads the prompt in chunks, and one takes a single token.

import { Compiler } from "../autograd/compile.ts";
import { embedding } from "../autograd/ops/vocabulary.ts";
import { dispose, residentZeros } from "../autograd/resident.ts";
import { type Tensor, withRecording } from "../autograd/tensor.ts";
import { hash32 } from "../data/random.ts";
import { InputError } from "../errors.ts";
import type { Decoder } from "./decoder.ts";
import { type Sampling, sampleToken } from "./sampling.ts";
import { column, packTokens, type Tokens } from "./tokens.ts";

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
  // Learned positions end, where rotary ones go on.
  const room = model.positions ? model.config.context + 1 - prompt.length : Infinity;
  if (room < 1)
    throw new InputError(
      `The prompt has ${prompt.length} tokens, and the model has ${model.config.context} positions.`,
    );
  const most = Math.min(room, options.maxNewTokens);
  const cache = new Cache(model, prompt.length + most);
  try {
    let unread = prompt;
    for (let made = 0; made < most && !options.signal?.aborted; made++) {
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
  readonly #program: Compiler<[Tokens, Tensor, Tensor], Tensor>;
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
    this.#program = new Compiler((chunk: Tokens, slots: Tensor, last: Tensor) =>
      withRecording(false, () =>
        model.logits(embedding([model.forward(chunk, { cache: { layers: this.#layers, slots } })], last)),
      ),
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
    const slots = Uint32Array.from({ length: size }, (_, i) => start + i);
    const chunk = packTokens(
      this.model,
      Uint32Array.from({ length: size }, (_, i) => ids[i] ?? 0),
      slots.map((slot, i) => (i < ids.length ? slot : 0)),
      // Past the context that it was trained on, a token sees only the latest ones, at distances that it knows.
      (i) => [Math.max(0, slots[i] + 1 - config.context), slots[i] + 1],
      this.#capacity,
    );
    return this.#program.run([chunk, column(device, slots), column(device, Uint32Array.of(ids.length - 1))]);
  }

  dispose(): void {
    this.#program.dispose();
    this.#layers.flat().forEach(dispose);
  }
}
