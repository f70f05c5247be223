// Generation with a KV cache. Each layer keeps the keys and values of the tokens so far, so a new token costs one row
// of work. Many sequences are written at once: each has a stretch of the cache, their new tokens are packed together,
// and the mask keeps them apart. Two programs do everything: one reads prompts in chunks, and one takes a token each.

import { Compiler } from "../autograd/compile.ts";
import { withDecoding } from "../autograd/ops/matmul.ts";
import { embedding } from "../autograd/ops/vocabulary.ts";
import { dispose, residentZeros } from "../autograd/resident.ts";
import { type Tensor, withRecording } from "../autograd/tensor.ts";
import { hash32 } from "../data/random.ts";
import { InputError } from "../errors.ts";
import type { ShownImage } from "../formats/vision-config.ts";
import { type KeyRanges, TILE } from "../kernels/attention-mask.ts";
import type { Decoder } from "./decoder.ts";
import { checkedId, GREEDY, type Sampling, type SamplingInputs, sampleTokens, samplingInputs } from "./sampling.ts";
import { column, packTokens, type Tokens } from "./tokens.ts";

const PROMPT_CHUNK = 32;

export interface Generation extends Sampling {
  readonly maxNewTokens: number;
  readonly signal?: AbortSignal;
}

/** How one sequence begins and ends. Its tokens do not depend on the sequences beside it. */
export interface Start {
  readonly prompt: readonly number[];
  readonly images?: readonly ShownImage[];
  readonly seed: number;
  /** The sequence ends with one of these. */
  readonly stopIds: readonly number[];
}

/** Gives each token as it is drawn, with the index of its sequence. `stops` marks a stop id. */
export async function* generateMany(
  model: Decoder,
  starts: readonly Start[],
  options: Generation,
): AsyncGenerator<{ sequence: number; id: number; stops: boolean }> {
  const limits = starts.map(({ prompt }) => Math.min(roomAfter(model, prompt), options.maxNewTokens));
  const cache = new Cache(
    model,
    starts.map(({ prompt }, sequence) => prompt.length + limits[sequence]),
  );
  try {
    const unread = starts.map(({ prompt }) => prompt);
    for (let made = 0; unread.some((ids) => ids.length > 0) && !options.signal?.aborted; made++) {
      const draws = starts.map(({ seed }) => hash32(seed, made) / 2 ** 32);
      const images = made > 0 ? [] : starts.map(({ images }) => images);
      for (const [sequence, id] of await cache.sample(unread, options, draws, images)) {
        const stops = starts[sequence].stopIds.includes(id);
        unread[sequence] = stops || made + 1 === limits[sequence] ? [] : [id];
        yield { sequence, id, stops };
      }
    }
  } finally {
    cache.dispose();
  }
}

/** One sequence, without its stop id. */
export async function* generateIds(
  model: Decoder,
  prompt: readonly number[],
  { seed, stopIds, images, ...options }: Generation & Omit<Start, "prompt">,
): AsyncGenerator<number> {
  for await (const { id, stops } of generateMany(model, [{ prompt, seed, stopIds, images }], options))
    if (!stops) yield id;
}

/** Learned positions end, where rotary ones go on. */
function roomAfter({ positions, config }: Decoder, prompt: readonly number[]): number {
  const room = positions ? config.context + 1 - prompt.length : Infinity;
  if (room >= 1) return room;
  throw new InputError(`The prompt has ${prompt.length} tokens, and the model has ${config.context} positions.`);
}

/** A token on its way into the cache. `last` is true if the logits after it are wanted. */
interface Entry {
  readonly sequence: number;
  readonly id: number;
  readonly position: number;
  readonly last: boolean;
  /** Of the image whose first placeholder this is. */
  readonly pixels?: Uint8Array;
}

/** A row for each sequence. Only those of sequences that end in the chunk mean anything. */
type Outputs = { logits: Tensor; ids: Tensor };

export class Cache {
  readonly #layers: (readonly [Tensor, Tensor])[];
  readonly #program: Compiler<[Tokens, Tensor, Tensor, SamplingInputs], Outputs>;
  /** Each sequence's first slot, and how many tokens it has. */
  readonly #firsts: number[] = [];
  readonly #lengths: number[];
  readonly #chunk: number;
  /** The slots from here on take the filler of a chunk, which nothing sees. */
  readonly #spare: number = 0;

  /** `sizes` has the most tokens of each sequence. */
  constructor(
    private readonly model: Decoder,
    sizes: readonly number[],
  ) {
    for (const size of sizes) {
      this.#firsts.push(this.#spare);
      // In whole tiles, so that attention adds up a sequence's keys in the same order wherever it lies.
      this.#spare += Math.ceil(size / TILE) * TILE;
    }
    this.#lengths = sizes.map(() => 0);
    this.#chunk = Math.max(PROMPT_CHUNK, sizes.length);
    const shape = [this.#spare + this.#chunk, model.config.kvHeads, model.config.headWidth];
    const table = (): Tensor => residentZeros(model.device, "a KV cache", shape);
    this.#layers = model.blocks.map(() => [table(), table()]);
    this.#program = new Compiler(
      (chunk: Tokens, slots: Tensor, lasts: Tensor, sampling: SamplingInputs) =>
        withRecording(false, () =>
          withDecoding(() => {
            const states = model.forward(chunk, { cache: { layers: this.#layers, slots } });
            const logits = model.logits(embedding([states], lasts));
            return { logits, ids: sampleTokens(logits, sampling) };
          }),
        ),
      // Casting every weight for each new token would cost more than it saves.
      "f32",
    );
  }

  /** Reads more tokens of each sequence, with the images among them. For each that has some, it draws the next token. */
  async sample(
    more: readonly (readonly number[])[],
    sampling: Sampling,
    draws: readonly number[],
    images: readonly Start["images"][] = [],
  ): Promise<Map<number, number>> {
    const found = await this.#extend(more, images, samplingInputs(this.model.device, sampling, draws), "ids");
    return new Map([...found].map(([sequence, [id]]) => [sequence, checkedId(id)]));
  }

  /** The same, but it gives the logits from which that token would be drawn. */
  extend(more: readonly (readonly number[])[]): Promise<Map<number, Float32Array>> {
    return this.#extend(
      more,
      [],
      samplingInputs(
        this.model.device,
        GREEDY,
        this.#lengths.map(() => 0),
      ),
      "logits",
    );
  }

  async #extend(
    more: readonly (readonly number[])[],
    images: readonly Start["images"][],
    sampling: SamplingInputs,
    wanted: keyof Outputs,
  ): Promise<Map<number, Float32Array>> {
    const entries = more.flatMap((ids, sequence) =>
      ids.map((id, i) => ({
        ...{ sequence, id, position: this.#lengths[sequence]++, last: i === ids.length - 1 },
        pixels: images[sequence]?.find(({ at }) => at === i)?.pixels,
      })),
    );
    const size = entries.length <= this.#lengths.length ? this.#lengths.length : this.#chunk;
    const { vision } = this.model.config;
    const found = new Map<number, Float32Array>();
    for (let at = 0; at < entries.length; ) {
      // An image's tokens see one another, so they are a chunk of their own.
      const room = vision && entries[at].pixels ? vision.tokens : size;
      const nextImage = entries.slice(at + 1, at + room).findIndex(({ pixels }) => pixels);
      const chunk = entries.slice(at, at + (nextImage < 0 ? room : nextImage + 1));
      at += chunk.length;
      const result = (await this.#read(chunk, room, sampling))[wanted];
      const lasts = chunk.filter(({ last }) => last);
      if (lasts.length === 0) continue;
      const [rows, width] = [(await result.read()) as Float32Array, result.shape[1] ?? 1];
      for (const { sequence } of lasts) found.set(sequence, rows.subarray(sequence * width, (sequence + 1) * width));
    }
    return found;
  }

  #read(chunk: readonly Entry[], size: number, sampling: SamplingInputs): Promise<Outputs> {
    const { device, config } = this.model;
    const [ids, positions] = [new Uint32Array(size), new Uint32Array(size)];
    const slots = ids.map((_, i) => this.#spare + i);
    const lasts = new Uint32Array(this.#lengths.length);
    const ranges: KeyRanges[] = [];
    for (const [i, { sequence, id, position }] of chunk.entries()) {
      const first = this.#firsts[sequence];
      [ids[i], positions[i], slots[i], lasts[sequence]] = [id, position, first + position, i];
      // Past the context that it was trained on, a token sees only the latest ones, at distances that it knows.
      ranges.push([Math.max(first, slots[i] + 1 - config.context), slots[i] + 1]);
    }
    const [{ pixels }] = chunk;
    const seen = { keys: this.#spare + this.#chunk, images: pixels && [{ at: 0, pixels }] };
    const tokens = packTokens(this.model, ids, positions, (i) => ranges[i] ?? [], seen);
    return this.#program.run([tokens, column(device, slots), column(device, lasts), sampling]);
  }

  dispose(): void {
    this.#program.dispose();
    this.#layers.flat().forEach(dispose);
  }
}
