// The KV cache. Each layer keeps the keys and values of the tokens so far, so a new token costs one row of work.
// Prefill reads a prompt in large chunks, and a decode step reads one new token of each sequence. Many sequences share
// the cache: each has a range of slots, their new tokens are packed together, and the attention mask keeps them apart.
// Samples of one prompt share its keys and values (prefix caching), so it is read once.
// A convolution or a recurrence keeps a state of a fixed size instead, in one row for each sequence (segments.ts).

import { Compiler } from "../autograd/compile.ts";
import { embedding } from "../autograd/ops/vocabulary.ts";
import { dispose } from "../autograd/parameters.ts";
import { inPhase } from "../autograd/phase.ts";
import { type Tensor, withRecording } from "../autograd/tensor.ts";
import { ELEMENT_BYTES } from "../gpu/storage.ts";
import type { KeyRanges } from "../kernels/attention/mask.ts";
import { STEP } from "../kernels/attention/workgroup.ts";
import type { Phase } from "../kernels/matmul/matmul.ts";
import { bucketOf, roundUp } from "./buckets.ts";
import type { Decoder } from "./decoder.ts";
import { column, lastKeys, packTokens, type Tokens } from "./packing.ts";
import {
  checkedId,
  GREEDY,
  type Sampling,
  type SamplingInputs,
  SeenIds,
  sampleTokens,
  samplingInputs,
} from "./sampling.ts";
import { NONE, type Segment } from "./segments.ts";
import type { ShownImage } from "./vision.ts";

const PREFILL_CHUNKS = [512, 128, 32];

/** The largest chunk that would be at least three quarters full, or else the smallest. */
function chunkFor(tokens: number): number {
  return PREFILL_CHUNKS.find((size) => 0.75 * size <= tokens) ?? Math.min(...PREFILL_CHUNKS);
}

/** A sequence's first `length` tokens are those of its `parent`, which reads them in the same call, and no more. */
export interface Prefix {
  readonly parent: number;
  readonly length: number;
}

/** A token on its way into the cache. `last` is true if the logits after it are wanted. */
interface Entry {
  readonly sequence: number;
  readonly id: number;
  readonly position: number;
  readonly last: boolean;
  /** Set on an image's first placeholder token. */
  readonly pixels?: Uint8Array;
}

/** A row for each sequence. Only those of sequences that end in the chunk mean anything. */
type Outputs = { logits: Tensor; ids: Tensor };
type Inputs = [chunk: Tokens, slots: Tensor, lasts: Tensor, sampling: SamplingInputs];
type Images = readonly (readonly ShownImage[] | undefined)[];

/** Each sequence starts at a multiple of attention's STEP, so its sums round alike wherever in the cache it lies. */
const slotsFor = (sizes: readonly number[]): number => sizes.reduce((sum, size) => sum + roundUp(size, STEP), 0);

export class KvCache {
  /** What each layer's mixer keeps. */
  readonly #layers: Tensor[][];
  readonly #programs: Record<Phase, Compiler<Inputs, Outputs>>;
  /** The slots from here on take a chunk's padding, which no token attends to. */
  readonly #paddingStart: number;
  readonly #slots: number;
  /** Each sequence's first slot, and how many tokens it has. */
  #firsts: number[] = [];
  #lengths: number[] = [];
  #prefixes: readonly (Prefix | undefined)[] = [];
  /** The row that has each sequence's state: NONE before its first token, and its parent's right after a prefix. */
  #stateRows: number[] = [];
  readonly #seen: SeenIds;

  /** `sizes` has each sequence's maximum length, less any prefix that it shares. */
  constructor(
    private readonly model: Decoder,
    sizes: readonly number[],
    readonly withoutAdapter = false,
  ) {
    const { device, config } = model;
    this.#paddingStart = bucketOf(slotsFor(sizes), STEP);
    this.#slots = this.#paddingStart + Math.max(chunkFor(this.#paddingStart), sizes.length);
    const size = { slots: this.#slots, sequences: sizes.length };
    this.#layers = model.blocks.map(({ mixer }) => mixer.createCache(device, size));
    this.#programs = { prefill: this.#program("prefill"), decode: this.#program("decode") };
    this.#seen = new SeenIds(sizes.length, config.vocabSize);
    this.restart(sizes);
  }

  #program(phase: Phase): Compiler<Inputs, Outputs> {
    const { model } = this;
    const body = (...[chunk, slots, lasts, sampling]: Inputs): Outputs => {
      const states = inPhase(phase, () => model.forward(chunk, { cache: { layers: this.#layers, slots } }));
      const logits = inPhase("decode", () => model.logits(embedding([states], lasts)));
      return { logits, ids: sampleTokens(logits, sampling) };
    };
    const withoutGradients = (trace: () => Outputs): Outputs =>
      this.withoutAdapter ? model.withoutAdapter(trace) : withRecording(false, trace);
    // No mixed precision: downcasting every weight for each new token would cost more than it saves.
    return new Compiler((...inputs: Inputs) => withoutGradients(() => body(...inputs)), "f32");
  }

  get bytes(): number {
    return this.#layers.flat().reduce((sum, { size }) => sum + ELEMENT_BYTES * size, 0);
  }

  /** Whether `restart` can take these sequences. */
  fits(sizes: readonly number[]): boolean {
    return sizes.length === this.#lengths.length && slotsFor(sizes) <= this.#paddingStart;
  }

  /** Begins new sequences. Their masks hide what the old ones left. */
  restart(sizes: readonly number[], prefixes: readonly (Prefix | undefined)[] = []): void {
    this.#prefixes = prefixes;
    this.#firsts = sizes.map((_, sequence) => slotsFor(sizes.slice(0, sequence)));
    this.#lengths = sizes.map(() => 0);
    this.#stateRows = sizes.map(() => NONE);
    this.#seen.clear();
  }

  /** Takes a lone sequence back to its first tokens, `ids`. Only attention can: a state has the later ones mixed in. */
  rewind(ids: readonly number[]): void {
    this.#lengths = [ids.length];
    this.#seen.clear();
    this.#seen.add(0, ids);
  }

  /** Reads more tokens and images of each sequence, and samples the next token of each that had some. */
  async sample(
    more: readonly (readonly number[])[],
    sampling: Sampling,
    draws: readonly number[],
    images: Images = [],
  ): Promise<Map<number, number>> {
    for (const [sequence, ids] of more.entries()) this.#seen.add(sequence, ids);
    const inputs = samplingInputs(this.model.device, sampling, draws, this.#seen);
    const found = await this.#extend(more, images, inputs, "ids");
    return new Map([...found].map(([sequence, [id]]) => [sequence, checkedId(id)]));
  }

  /** The same, but it gives the logits from which that token would be sampled. */
  extend(more: readonly (readonly number[])[]): Promise<Map<number, Float32Array>> {
    const draws = this.#lengths.map(() => 0);
    return this.#extend(more, [], samplingInputs(this.model.device, GREEDY, draws, this.#seen), "logits");
  }

  async #extend(
    more: readonly (readonly number[])[],
    images: Images,
    sampling: SamplingInputs,
    wanted: keyof Outputs,
  ): Promise<Map<number, Float32Array>> {
    const entries = more
      .flatMap((ids, sequence) =>
        ids.map((id, i) => ({
          sequence,
          id,
          position: this.#lengths[sequence]++,
          last: i === ids.length - 1,
          pixels: images[sequence]?.find(({ at }) => at === i)?.pixels,
        })),
      )
      .filter(({ sequence, position }) => position >= (this.#prefixes[sequence]?.length ?? 0));
    const phase = entries.every(({ position, last }) => position > 0 && last) ? "decode" : "prefill";
    const found = new Map<number, Float32Array>();
    for (let at = 0; at < entries.length; ) {
      const { chunk, size } = phase === "decode" ? { chunk: entries, size: more.length } : this.#chunkAt(entries, at);
      at += chunk.length;
      const result = (await this.#programs[phase].run(this.#inputs(chunk, size, sampling)))[wanted];
      const lasts = chunk.flatMap((entry) => this.#endingWith(entry));
      if (lasts.length === 0) continue;
      const [rows, width] = [(await result.read()) as Float32Array, result.shape[1] ?? 1];
      for (const sequence of lasts) found.set(sequence, rows.subarray(sequence * width, (sequence + 1) * width));
    }
    return found;
  }

  /** The sequences whose next token follows this one: its own, and at the end of a shared prefix, those that share it. */
  #endingWith({ sequence, position, last }: Entry): number[] {
    if (!last) return [];
    const endsPrefix = (prefix?: Prefix): boolean => prefix?.parent === sequence && prefix.length === position + 1;
    return [sequence, ...this.#prefixes.flatMap((prefix, child) => (endsPrefix(prefix) ? [child] : []))];
  }

  /** Prefill's next chunk, and its padded size. An image is one chunk, since its tokens attend to one another. */
  #chunkAt(entries: readonly Entry[], at: number): { chunk: Entry[]; size: number } {
    const { vision } = this.model.config;
    if (vision && entries[at].pixels) return { chunk: entries.slice(at, at + vision.tokens), size: vision.tokens };
    const ahead = entries.slice(at, at + PREFILL_CHUNKS[0]);
    const image = ahead.findIndex(({ pixels }) => pixels);
    const text = image < 0 ? ahead : ahead.slice(0, image);
    const size = chunkFor(text.length);
    return { chunk: text.slice(0, size), size };
  }

  #inputs(chunk: readonly Entry[], size: number, sampling: SamplingInputs): Inputs {
    const { device, config } = this.model;
    const [ids, positions] = [new Uint32Array(size), new Uint32Array(size)];
    const slots = ids.map((_, i) => this.#paddingStart + i);
    const lasts = new Uint32Array(this.#lengths.length);
    const ranges: KeyRanges[] = [];
    for (const [i, entry] of chunk.entries()) {
      const { sequence, id, position } = entry;
      const [first, prefix] = [this.#firsts[sequence], this.#prefixes[sequence]];
      [ids[i], positions[i], slots[i]] = [id, position, first + position - (prefix?.length ?? 0)];
      for (const ending of this.#endingWith(entry)) lasts[ending] = i;
      const own = [first, slots[i] + 1] as const;
      const shared = prefix && ([this.#firsts[prefix.parent], this.#firsts[prefix.parent] + prefix.length] as const);
      // Past the model's context length the window slides, so RoPE sees only distances that it was trained on.
      ranges.push(lastKeys(shared ? [...shared, ...own] : own, config.context));
    }
    const [{ pixels }] = chunk;
    const options = { keys: this.#slots, segments: this.#nextSegments(chunk), images: pixels && [{ at: 0, pixels }] };
    const tokens = packTokens(this.model, ids, positions, (i) => ranges[i] ?? [], options);
    return [tokens, column(device, slots), column(device, lasts), sampling];
  }

  /** A segment for each sequence, which leaves its state in its own row. */
  #nextSegments(chunk: readonly Entry[]): Segment[] {
    let end = 0;
    const segments = this.#stateRows.map((from, sequence): Segment => {
      const start = end;
      while (chunk[end]?.sequence === sequence) end++;
      return [start, end, from, sequence];
    });
    this.#stateRows = segments.map(([, , , to]) => to);
    for (const entry of chunk) for (const ending of this.#endingWith(entry)) this.#stateRows[ending] = entry.sequence;
    return segments;
  }

  dispose(): void {
    for (const program of Object.values(this.#programs)) program.dispose();
    this.#layers.flat().forEach(dispose);
  }
}
