// The log-softmax of the output head, one chunk of the vocabulary at a time. Each token carries a running summary of
// the logits so far: their maximum, the sum of exp(logit - maximum), and the target's logit once it has come by.

import type { Kernel } from "../gpu/kernel.ts";
import { eachRow, rowTuning } from "./wgsl/rows.ts";
import { eachItem, floatsPerLoad, ifWide, wgsl } from "./wgsl/template.ts";

export interface ChunkShape {
  readonly tokens: number;
  /** The chunk has the logits of `width` ids from `firstId` on, out of `vocabSize`. */
  readonly firstId: number;
  readonly width: number;
  readonly vocabSize: number;
}

/** Numbers in a token's summary. The fourth is spare. */
export const SUMMARY_WIDTH = 4;

/** Takes a chunk into the summaries. After the last chunk, the second output is each target's log-probability. */
export function headForward({ tokens, firstId, width, vocabSize }: ChunkShape): Kernel {
  const { count, alias } = floatsPerLoad(width);
  const code = wgsl`
    ${alias}

    fn row(token: u32, first: u32, live: bool) {
      let start = token * p.columns;
      let before = ${firstId > 0 ? "earlier[token]" : "vec4f(-3e38, 0, 0, 0)"};
      var highs = F(before.x);
      for (var c = first; c < p.columns; c += TEAM) {
        highs = max(highs, logits[start + c]);
      }
      let high = teamMax(vec2f(${count > 1 ? "max(max(highs.x, highs.y), max(highs.z, highs.w))" : "highs"})).x;
      var sums = F();
      for (var c = first; c < p.columns; c += TEAM) {
        sums += exp(logits[start + c] - high);
      }
      let sum = teamSum(vec2f(${count > 1 ? "dot(sums, F(1))" : "sums"})).x + before.y * exp(max(before.x - high, -100));
      if (!live || first != 0) {
        return;
      }
      var wanted = before.z;
      let at = targets[token] - p.firstId;
      if (at < p.columns * ${count}) {
        wanted = ${count > 1 ? "logits[start + at / 4][at % 4]" : "logits[start + at]"};
      }
      summaries[token] = vec4f(high, sum, wanted, 0);
      logProbs[token] = wanted - high - log(sum);
    }`;
  const shader = {
    reads: { targets: "u32", logits: "F", ...(firstId > 0 && { earlier: "vec4f" }) },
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

/** The gradient of a chunk's logits: dy * (1 at the target - softmax). */
export function headBackward({ tokens, firstId, width }: ChunkShape): Kernel {
  const { count, type, alias } = floatsPerLoad(width);
  const code = wgsl`
    ${alias}

    fn item(i: u32) {
      let token = i / p.columns;
      let id = p.firstId + i % p.columns * ${count};
      let isTarget = ${count > 1 ? "id + vec4u(0, 1, 2, 3) == vec4u(targets[token])" : "id == targets[token]"};
      let summary = summaries[token];
      write_dLogits(i, dy[token] * (F(isTarget) - exp(logits[i] - summary.x) / summary.y));
    }`;
  const shader = {
    reads: { targets: "u32", logits: "F", summaries: "vec4f", dy: "f32" },
    writes: { dLogits: type },
    sizes: { columns: width / count, firstId },
    code,
  };
  return {
    name: "head backward",
    typed: { writes: ifWide(type, 0) },
    shader: () => eachItem((tokens * width) / count, shader),
  };
}
