// Pretraining: predict each token of a corpus from those before it.

import type { Tensor } from "../../autograd/tensor.ts";
import { type Corpus, sliceTokens } from "../../data/datasets/corpus.ts";
import { InputError } from "../../errors.ts";
import { column, packTokens, type Tokens } from "../../models/packing.ts";
import { hash32 } from "../../random.ts";
import type { RunConfig } from "../../runs/config/config.ts";
import type { Rows, Task, TaskSettings } from "../task.ts";

/** `seqLen + 1` tokens: the inputs, and one place later the targets. */
type Window = Uint32Array;
type Batch = { tokens: Tokens; targets: Tensor; scored: Tensor; dropoutKeys: Tensor | undefined };

export function pretrainTask(
  { seqLen, documentMask }: Pick<RunConfig, "seqLen" | "documentMask">,
  { forward, drops }: TaskSettings,
  eosId: number | undefined,
): Task<Window, Batch> {
  if (documentMask && eosId === undefined) {
    throw new InputError("`documentMask` needs to know the end token. Give a `tokenizer` that has one.");
  }
  return {
    metrics: ["loss"],
    measure: ({ length }) => ({ tokens: length - 1, scored: length - 1, weight: length - 1 }),
    marked: (ids) => ({ text: { ids, lossMask: new Uint8Array(ids.length).fill(1, 1) } }),

    batch(model, windows, { capacity, rowKeys }) {
      // An epoch's last batch is filled up, so that it runs the same program. Filler sees and scores nothing.
      const size = capacity * seqLen;
      const [ids, targets, positions, keys] = Array.from({ length: 4 }, () => new Uint32Array(size));
      const scored = new Float32Array(size);
      for (const [row, window] of windows.entries()) {
        for (let i = 0, at = row * seqLen; i < window.length - 1; i++, at++) {
          const starts = i === 0 || (documentMask && window[i - 1] === eosId);
          positions[at] = starts ? 0 : positions[at - 1] + 1;
          [ids[at], targets[at], scored[at]] = [window[i], window[i + 1], 1];
          if (rowKeys && drops) keys[at] = hash32(rowKeys[row], i);
        }
      }
      return {
        tokens: packTokens(model, ids, positions, (at) => (scored[at] ? [at - positions[at], at + 1] : [])),
        targets: column(model.device, targets),
        scored: column(model.device, scored),
        dropoutKeys: rowKeys && drops ? column(model.device, keys) : undefined,
      };
    },

    sums(model, { tokens, targets, scored, dropoutKeys }) {
      const states = model.forward(tokens, { ...forward, dropoutKeys });
      return { loss: model.logProbs(states, targets).mul(scored).sum().neg() };
    },
  };
}

/**
 * Windows at a stride of `seqLen` over the part of a corpus from `start` to `end`. The tokens after the last whole
 * window are not trained on. In evaluation they form a shorter one, so that every token counts.
 */
export function windowsOf(
  corpus: Corpus,
  seqLen: number,
  use: "training" | "evaluation",
  start = 0,
  end = corpus.length,
): Rows<Window> {
  const source = sliceTokens(corpus, start, end);
  const length = (use === "training" ? Math.floor : Math.ceil)((source.length - 1) / seqLen);
  const tokens = Math.min(length * seqLen, source.length - 1);
  if (length < 1) {
    const advice = use === "training" ? "Give more data, or a shorter `seqLen`." : "Hold out more.";
    throw new InputError(
      `${corpus.name} gives ${source.length} tokens for ${use}, and a row needs ${use === "training" ? seqLen + 1 : 2}. ${advice}`,
    );
  }
  return {
    length,
    read: (index) => source.read(index * seqLen, Math.min(seqLen, tokens - index * seqLen) + 1),
    fingerprint: corpus.fingerprint,
    tokens,
    scoredTokens: tokens,
    skipped: corpus.skipped,
    largest: (count) => Array<Window>(count).fill(new Uint32Array(seqLen + 1)),
    verify: corpus.verify,
  };
}
