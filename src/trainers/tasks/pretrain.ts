// Pretraining: next-token prediction. The loss is the cross-entropy of each token, given those before it.

import type { Tensor } from "../../autograd/tensor.ts";
import type { Decoder } from "../../models/decoder.ts";
import { column, packTokens, type Tokens } from "../../models/packing.ts";
import { hash32 } from "../../random.ts";
import type { Task } from "../task.ts";
import type { DecoderSettings } from "./settings.ts";

/** Up to `seqLen + 1` tokens of the corpus: the inputs, and shifted by one, the targets. */
export type Window = Uint32Array;
type Batch = { tokens: Tokens; targets: Tensor; lossMask: Tensor; dropoutKeys: Tensor | undefined };

interface Settings extends DecoderSettings {
  readonly seqLen: number;
  /** Document masking: attention and positions start again after this token. */
  readonly documentEnd?: number;
}

export function pretrainTask({ seqLen, documentEnd, forward, hasDropout }: Settings): Task<Window, Decoder, Batch> {
  return {
    weight: ({ length }) => length - 1,
    tokens: ({ length }) => ({ total: length - 1, targets: length - 1 }),

    batch(device, windows, { model, batchSize, keys }) {
      // A short batch is padded, so that it runs the same program. Padding sees no key and has no loss.
      const size = batchSize * seqLen;
      const [ids, targets, positions, dropoutKeys] = Array.from({ length: 4 }, () => new Uint32Array(size));
      const lossMask = new Float32Array(size);
      for (const [row, window] of windows.entries()) {
        for (let i = 0, at = row * seqLen; i < window.length - 1; i++, at++) {
          const startsDocument = i === 0 || window[i - 1] === documentEnd;
          positions[at] = startsDocument ? 0 : positions[at - 1] + 1;
          ids[at] = window[i];
          targets[at] = window[i + 1];
          lossMask[at] = 1;
          if (keys && hasDropout) dropoutKeys[at] = hash32(keys[row], i);
        }
      }
      return {
        // The causal mask: a token sees the keys from position 0 up to itself.
        tokens: packTokens(model, ids, positions, (at) => (lossMask[at] ? [at - positions[at], at + 1] : [])),
        targets: column(device, targets),
        lossMask: column(device, lossMask),
        dropoutKeys: keys && hasDropout ? column(device, dropoutKeys) : undefined,
      };
    },

    loss(model, { tokens, targets, lossMask, dropoutKeys }) {
      const hiddenStates = model.forward(tokens, { ...forward, dropoutKeys });
      return model.targetLogProbs(hiddenStates, targets).mul(lossMask).sum().neg();
    },
  };
}
