// Cross-entropy for the output head, one chunk of the vocabulary at a time, so that the full logits never exist. It is
// an online softmax: each token carries a *summary* of (maximum logit, sum of exp(logit - maximum), target's logit).

import type { Kernel } from "../gpu/kernel.ts";
import { eachRow, rowTuning } from "./wgsl/rows.ts";
import { eachItem, floatsPerLoad, ifVec4, wgsl } from "./wgsl/template.ts";

export interface ChunkShape {
  readonly tokens: number;
  /** The chunk has the logits of `width` ids from `firstId` on, out of `vocabSize`. */
  readonly firstId: number;
  readonly width: number;
  readonly vocabSize: number;
}

/** Numbers in a token's summary. The fourth is padding. */
export const SUMMARY_WIDTH = 4;

/** Updates the summaries with one chunk. After the last chunk, `logProbs` has each target's log-probability. */
export function headForward({ tokens, firstId, width, vocabSize }: ChunkShape): Kernel {
  const { count, alias, maxOf, sumOf } = floatsPerLoad(width);
  const code = wgsl`
    ${alias}

    fn row(token: u32, first: u32, inBounds: bool) {
      let start = token * p.columns;
      let previous = ${firstId > 0 ? "previousSummaries[token]" : "vec4f(-3e38, 0, 0, 0)"};
      var threadMax = Floats(previous.x);
      for (var c = first; c < p.columns; c += THREADS_PER_ROW) {
        threadMax = max(threadMax, logits[start + c]);
      }
      let maxLogit = rowMax(vec2f(${maxOf("threadMax")})).x;
      var threadSum = Floats();
      for (var c = first; c < p.columns; c += THREADS_PER_ROW) {
        threadSum += exp(logits[start + c] - maxLogit);
      }
      // The earlier chunks' sum was relative to their own maximum.
      let sumExp = rowSum(vec2f(${sumOf("threadSum")})).x + previous.y * exp(max(previous.x - maxLogit, -100));
      if (!inBounds || first != 0) {
        return;
      }
      var targetLogit = previous.z;
      let at = targets[token] - p.firstId;
      if (at < p.columns * ${count}) {
        targetLogit = ${count > 1 ? "logits[start + at / 4][at % 4]" : "logits[start + at]"};
      }
      summaries[token] = vec4f(maxLogit, sumExp, targetLogit, 0);
      logProbs[token] = targetLogit - maxLogit - log(sumExp);
    }`;
  const shader = {
    reads: { targets: "u32", logits: "Floats", ...(firstId > 0 && { previousSummaries: "vec4f" }) },
    writes: { summaries: "vec4f", logProbs: "f32" },
    sizes: { columns: width / count, firstId },
    code,
  };
  return {
    name: "head",
    indices: { input: 0, below: vocabSize },
    tuning: rowTuning,
    shader: (variant) => eachRow(tokens, variant, shader),
  };
}

/** The gradient of a chunk's logits: dy * (one-hot target - softmax). */
export function headBackward({ tokens, firstId, width }: ChunkShape): Kernel {
  const { count, type, alias } = floatsPerLoad(width);
  const code = wgsl`
    ${alias}

    fn item(i: u32) {
      let token = i / p.columns;
      let id = p.firstId + i % p.columns * ${count};
      let isTarget = ${count > 1 ? "id + vec4u(0, 1, 2, 3) == vec4u(targets[token])" : "id == targets[token]"};
      let summary = summaries[token];
      let maxLogit = summary.x;
      let sumExp = summary.y;
      write_dLogits(i, dy[token] * (Floats(isTarget) - exp(logits[i] - maxLogit) / sumExp));
    }`;
  const shader = {
    reads: { targets: "u32", logits: "Floats", summaries: "vec4f", dy: "f32" },
    writes: { dLogits: type },
    sizes: { columns: width / count, firstId },
    code,
  };
  return {
    name: "head backward",
    typed: { writes: ifVec4(type, 0) },
    shader: () => eachItem((tokens * width) / count, shader),
  };
}
