// Greedy decoding: the likeliest choice at each turn, with either head.
//
// The transducer's predictor changes only when a piece is written. So each round runs it once for every clip, scores
// a window of frames against it, and the host walks through those until the next piece.

import { Compiler } from "../../autograd/compile.ts";
import { uploaded } from "../../autograd/create.ts";
import { type Tensor, withRecording } from "../../autograd/tensor.ts";
import type { TdtConfig } from "./config.ts";
import { afterStages, packSound, type Sound } from "./input.ts";
import type { Memory, Recognizer, Transducer } from "./recognizer.ts";

export type Head = "tdt" | "ctc";

/** What the encoder makes of one clip, for each head that the model has. */
export interface Heard {
  readonly frames: number;
  /** The logits: [frames, pieces + 1]. */
  readonly ctc?: Float32Array;
  /** The joint's input: [frames, joint width]. */
  readonly tdt?: Float32Array;
}

const WINDOW = 8;

/** One clip's way through the transducer. */
interface Walk {
  readonly ids: number[];
  readonly frames: number;
  frame: number;
  /** Pieces written on this frame. */
  written: number;
}

export class GreedyDecoder {
  readonly #listen: Compiler<[Sound], Partial<Record<Head, Tensor>>>;
  readonly #score: Compiler<[ids: Tensor, before: Memory[], window: Tensor], { logits: Tensor; after: Memory[] }>;
  #shape = "";

  constructor(private readonly model: Recognizer) {
    const { encoder, ctc, tdt } = model;
    this.#listen = new Compiler((sound: Sound) =>
      withRecording(false, () => {
        const encoded = encoder.forward(sound);
        return { ctc: ctc?.forward(encoded), tdt: tdt?.heard.forward(encoded) };
      }),
    );
    this.#score = new Compiler((ids: Tensor, before: Memory[], window: Tensor) =>
      withRecording(false, () => {
        const { predicted, after } = (tdt as Transducer).predict(ids, before);
        return { logits: (tdt as Transducer).logits(window, predicted), after };
      }),
    );
  }

  /** Each clip is [frames, mels]. */
  async listen(clips: readonly Float32Array[]): Promise<Heard[]> {
    const { stages, mel } = this.model.config;
    const sound = packSound(this.model, clips);
    // A program keeps its results, which are large here, so only the latest is kept.
    if (this.#shape !== `${sound.features.shape}`) this.#listen.dispose();
    this.#shape = `${sound.features.shape}`;
    const outputs = await this.#listen.run([sound]);
    const [ctc, tdt] = await Promise.all([outputs.ctc?.read(), outputs.tdt?.read()]);
    const padded = afterStages(sound.features.shape[1], stages);
    return clips.map(({ length }, clip) => {
      const frames = afterStages(length / mel.mels, stages);
      const own = (all: ArrayLike<number> | undefined): Float32Array | undefined =>
        all &&
        rowOf(all as Float32Array, clip, clips.length).subarray(0, (frames * all.length) / clips.length / padded);
      return { frames, ctc: own(ctc), tdt: own(tdt) };
    });
  }

  /** Each clip's pieces. On several ranks, all must call it together. */
  async decode(heard: readonly Heard[], head: Head): Promise<number[][]> {
    const { vocabSize: blank } = this.model.config;
    if (head === "tdt") return this.#transduce(heard);
    return heard.map(({ frames, ctc }) => {
      const path = Array.from({ length: frames }, (_, frame) => argmax(rowOf(ctc as Float32Array, frame, frames)));
      return path.filter((id, frame) => id !== blank && id !== path[frame - 1]);
    });
  }

  dispose(): void {
    this.#listen.dispose();
    this.#score.dispose();
  }

  async #transduce(heard: readonly Heard[]): Promise<number[][]> {
    const { device, config } = this.model;
    const tdt = config.tdt as TdtConfig;
    const [clips, width] = [heard.length, tdt.jointWidth];
    const walks = heard.map(({ frames }): Walk => ({ ids: [], frames, frame: 0, written: 0 }));
    // What the predictor remembered before each clip's latest piece.
    const memories = Array.from(
      { length: 2 * tdt.predictorLayers },
      () => new Float32Array(clips * tdt.predictorWidth),
    );
    const memoryOf = (index: number): Tensor => uploaded(device, memories[index], [clips, tdt.predictorWidth]);
    const before = Array.from(
      { length: tdt.predictorLayers },
      (_, i): Memory => [memoryOf(2 * i), memoryOf(2 * i + 1)],
    );

    // Weights may be spread over the ranks, so all go on until the last is done.
    while ((await device.ranks.sum([Number(walks.some(({ frame, frames }) => frame < frames))]))[0] > 0) {
      const latest = Uint32Array.from(walks, ({ ids }) => ids.at(-1) ?? config.vocabSize);
      const windows = new Float32Array(clips * WINDOW * width);
      for (const [clip, { frame }] of walks.entries())
        windows.set(
          (heard[clip].tdt as Float32Array).subarray(frame * width, (frame + WINDOW) * width),
          clip * WINDOW * width,
        );
      const results = await this.#score.run([
        uploaded(device, latest, [clips, 1]),
        before,
        uploaded(device, windows, [clips, WINDOW, width]),
      ]);
      const [logits, ...after] = (await Promise.all(
        [results.logits, ...results.after.flat()].map((result) => result.read()),
      )) as Float32Array[];
      for (const [clip, walk] of walks.entries()) {
        if (!advance(walk, rowOf(logits, clip, clips), config.vocabSize, tdt)) continue;
        for (const [index, memory] of memories.entries())
          rowOf(memory, clip, clips).set(rowOf(after[index], clip, clips));
      }
    }
    return walks.map(({ ids }) => ids);
  }
}

/** Walks through a window's logits. It stops at the first piece, and says whether there was one. */
function advance(walk: Walk, window: Float32Array, blank: number, { durations, maxSymbols }: TdtConfig): boolean {
  const start = walk.frame;
  while (walk.frame < Math.min(walk.frames, start + WINDOW)) {
    const logits = rowOf(window, walk.frame - start, WINDOW);
    const [id, duration] = [argmax(logits.subarray(0, blank + 1)), durations[argmax(logits.subarray(blank + 1))]];
    const stays = duration === 0 && id !== blank && ++walk.written < maxSymbols;
    if (!stays) [walk.frame, walk.written] = [walk.frame + Math.max(1, duration), 0];
    if (id === blank) continue;
    walk.ids.push(id);
    return true;
  }
  return false;
}

function rowOf(matrix: Float32Array, row: number, rows: number): Float32Array {
  const width = matrix.length / rows;
  return matrix.subarray(row * width, (row + 1) * width);
}

function argmax(values: Float32Array): number {
  let best = 0;
  for (let i = 1; i < values.length; i++) if (values[i] > values[best]) best = i;
  return best;
}
