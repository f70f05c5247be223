// Greedy decoding, with the CTC head or the transducer.
//
// The prediction network's output changes only when a token is emitted. So each round runs it once per utterance and
// evaluates the joint network on a window of frames. The host then skips that window's blanks up to the next token.
// NeMo calls this label-looping.

import { Compiler } from "../../autograd/compile.ts";
import { uploaded } from "../../autograd/create.ts";
import { type Tensor, withRecording } from "../../autograd/tensor.ts";
import type { TdtConfig } from "./config.ts";
import { type EncoderInput, padFeatures, subsampledLength } from "./input.ts";
import type { LstmState, Recognizer, Transducer } from "./recognizer.ts";

export type Head = "tdt" | "ctc";

/** One utterance's encoder output, projected for each head that the model has. */
export interface Encoded {
  readonly frames: number;
  /** The logits: [frames, vocabSize + 1]. */
  readonly ctc?: Float32Array;
  /** The joint network's input: [frames, joint width]. */
  readonly tdt?: Float32Array;
}

const WINDOW = 8;

/** One utterance's transcript so far, and the frame that decoding has reached. */
interface Hypothesis {
  readonly ids: number[];
  readonly frames: number;
  frame: number;
  /** Tokens emitted on this frame. */
  emitted: number;
}

export class GreedyDecoder {
  readonly #encoder: Compiler<[EncoderInput], Partial<Record<Head, Tensor>>>;
  readonly #step: Compiler<[ids: Tensor, before: LstmState[], window: Tensor], { logits: Tensor; after: LstmState[] }>;
  #shape = "";

  constructor(private readonly model: Recognizer) {
    const { encoder, ctc, tdt } = model;
    this.#encoder = new Compiler((input: EncoderInput) =>
      withRecording(false, () => {
        const output = encoder.forward(input);
        return { ctc: ctc?.forward(output), tdt: tdt?.encoderProjection.forward(output) };
      }),
    );
    this.#step = new Compiler((ids: Tensor, before: LstmState[], window: Tensor) =>
      withRecording(false, () => {
        const { predicted, after } = (tdt as Transducer).predict(ids, before);
        return { logits: (tdt as Transducer).logits(window, predicted), after };
      }),
    );
  }

  /** Runs the encoder. Each utterance is [frames, mels]. */
  async encode(utterances: readonly Float32Array[]): Promise<Encoded[]> {
    const { stages, mel } = this.model.config;
    const input = padFeatures(this.model, utterances);
    // A program keeps its results, which are large here, so only the latest is kept.
    if (this.#shape !== `${input.features.shape}`) this.#encoder.dispose();
    this.#shape = `${input.features.shape}`;
    const outputs = await this.#encoder.run([input]);
    const [ctc, tdt] = await Promise.all([outputs.ctc?.read(), outputs.tdt?.read()]);
    const padded = subsampledLength(input.features.shape[1], stages);
    return utterances.map(({ length }, row) => {
      const frames = subsampledLength(length / mel.mels, stages);
      function unpadded(all: Float32Array): Float32Array {
        const own = rowOf(all, row, utterances.length);
        return own.subarray(0, (frames * own.length) / padded);
      }
      return { frames, ctc: ctc && unpadded(ctc as Float32Array), tdt: tdt && unpadded(tdt as Float32Array) };
    });
  }

  /** Each utterance's token ids. On several ranks, all must call it together. */
  async decode(encoded: readonly Encoded[], head: Head): Promise<number[][]> {
    const { vocabSize: blank } = this.model.config;
    if (head === "tdt") return this.#transduce(encoded);
    return encoded.map(({ frames, ctc }) => {
      const path = Array.from({ length: frames }, (_, frame) => argmax(rowOf(ctc as Float32Array, frame, frames)));
      // CTC collapses repeats, and then drops blanks.
      return path.filter((id, frame) => id !== blank && id !== path[frame - 1]);
    });
  }

  dispose(): void {
    this.#encoder.dispose();
    this.#step.dispose();
  }

  async #transduce(encoded: readonly Encoded[]): Promise<number[][]> {
    const { device, config } = this.model;
    const tdt = config.tdt as TdtConfig;
    const [batch, width] = [encoded.length, tdt.jointWidth];
    const hypotheses = encoded.map(({ frames }): Hypothesis => ({ ids: [], frames, frame: 0, emitted: 0 }));
    // The LSTM's state before each utterance's latest token.
    const zeros = (): Float32Array => new Float32Array(batch * tdt.predictorWidth);
    const states = Array.from({ length: 2 * tdt.predictorLayers }, zeros);
    const stateOf = (index: number): Tensor => uploaded(device, states[index], [batch, tdt.predictorWidth]);
    const layers = [...Array(tdt.predictorLayers).keys()];
    const before = layers.map((layer): LstmState => [stateOf(2 * layer), stateOf(2 * layer + 1)]);

    // Weights may be sharded over the ranks, so all continue until the last is done.
    while ((await device.ranks.sum([Number(hypotheses.some(({ frame, frames }) => frame < frames))]))[0] > 0) {
      const latest = Uint32Array.from(hypotheses, ({ ids }) => ids.at(-1) ?? config.vocabSize);
      const windows = new Float32Array(batch * WINDOW * width);
      for (const [row, { frame }] of hypotheses.entries())
        windows.set(
          (encoded[row].tdt as Float32Array).subarray(frame * width, (frame + WINDOW) * width),
          row * WINDOW * width,
        );
      const results = await this.#step.run([
        uploaded(device, latest, [batch, 1]),
        before,
        uploaded(device, windows, [batch, WINDOW, width]),
      ]);
      const [logits, ...after] = (await Promise.all(
        [results.logits, ...results.after.flat()].map((result) => result.read()),
      )) as Float32Array[];
      for (const [row, hypothesis] of hypotheses.entries()) {
        if (!advance(hypothesis, rowOf(logits, row, batch), config.vocabSize, tdt)) continue;
        for (const [index, state] of states.entries()) rowOf(state, row, batch).set(rowOf(after[index], row, batch));
      }
    }
    return hypotheses.map(({ ids }) => ids);
  }
}

/** Advances through a window's logits up to the first token, and returns whether it emitted one. */
function advance(
  hypothesis: Hypothesis,
  window: Float32Array,
  blank: number,
  { durations, maxSymbols }: TdtConfig,
): boolean {
  const start = hypothesis.frame;
  while (hypothesis.frame < Math.min(hypothesis.frames, start + WINDOW)) {
    const logits = rowOf(window, hypothesis.frame - start, WINDOW);
    const [id, duration] = [argmax(logits.subarray(0, blank + 1)), durations[argmax(logits.subarray(blank + 1))]];
    const stays = duration === 0 && id !== blank && ++hypothesis.emitted < maxSymbols;
    if (!stays) [hypothesis.frame, hypothesis.emitted] = [hypothesis.frame + Math.max(1, duration), 0];
    if (id === blank) continue;
    hypothesis.ids.push(id);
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
