// FlashAttention: O = softmax(Q K^T * scale) V, without ever storing the matrix of scores. In forward, a workgroup owns
// a tile of queries and streams the keys past it, keeping a running maximum and sum per query (the online softmax).
//
// Backward is two passes. WGSL has no f32 atomics, so one pass owns a tile of queries and writes dQ, and the other owns
// a tile of keys and writes dK and dV. Both recompute the probabilities P from the saved log-sum-exp, and use
//   dScores = P * (dO V^T - delta) * scale,   where delta is each query's dO . O.
//
// A shader can bind only eight buffers, so each pass packs what it leaves for the next into one:
//   saved       from forward: the mask's entries for queries and query tiles, then a vector of log-sum-exps for each
//               four queries and each head. The dQ pass binds this as its mask.
//   statistics  from the dQ pass: the log-sum-exp and delta of each query and head.

import type { Shader } from "../../gpu/kernel.ts";
import { blockOf } from "../wgsl/blocks.ts";
import { ceilDiv, unroll, wgsl } from "../wgsl/template.ts";
import { type Reach, TILE } from "./mask.ts";
import type { Products } from "./products.ts";

/** Q is [queries, heads, width]. K and V are [keys, kvHeads, width]. With fewer kvHeads than heads, it is GQA. */
export interface AttentionShape {
  readonly queries: number;
  readonly keys: number;
  readonly heads: number;
  readonly kvHeads: number;
  readonly width: number;
  readonly scale: number;
  /** How much the mask that is about to be uploaded leaves visible. By default every query sees every key. */
  readonly reach?: () => Reach;
}

/** The FLOPs of a pass with this many matrix products. */
export function attentionWork(shape: AttentionShape, products: number): Pick<Shader, "work" | "flops"> {
  const { queries, keys, heads, width, reach = () => ({ pairs: queries * keys, widest: keys }) } = shape;
  const perPair = 2 * products * heads * width;
  return { work: () => perPair * queries * reach().widest, flops: () => perPair * reach().pairs };
}

/** The layout of `saved`, in words: where its log-sum-exps start, where each one is, and its size. */
export function savedLayout(
  queries: number,
  heads: number,
): { logSums: number; at(query: number, head: number): number; size: number } {
  const tiles = ceilDiv(queries, TILE);
  const logSums = 4 * (queries + tiles);
  const at = (query: number, head: number): number => logSums + 4 * ((query >> 2) * heads + head) + (query % 4);
  return { logSums, at, size: logSums + tiles * TILE * heads };
}

/** What a pass is written with: the variant's products, and a thread's blocks of accumulators. */
export interface Writer extends Products {
  eachAccumulator(line: (j: number) => string): string;
  /** Writes the accumulators `sums_j`, each times the vector `factor`, to the owned rows of a tensor. */
  save(tensor: string, sums: string, factor: string): string;
}

export interface Pass {
  readonly name: string;
  readonly owns: "queries" | "keys";
  /** The owned tensors that are operands of its products. */
  readonly preloads: readonly string[];
  /** Matrix products for each tile of scores. */
  readonly products: number;
  /** Tensors with a row per query or per key. The extra ones have other layouts, and give their WGSL type. */
  readonly reads: readonly string[];
  readonly writes: readonly string[];
  readonly extraReads?: Record<string, string>;
  readonly extraWrites?: Record<string, string>;
  /** The body, in which `head` is the owned rows' head and `owned` is the thread's first row. */
  body(writer: Writer): string;
}

const rows = (line: (j: number) => string): string => unroll(4, line);

/** The loop over the keys that the owned queries see. `step` gets their `scores`, with hidden ones set to MASKED. */
function eachKeyStep({ threadsPerRow, dots }: Writer, step: string): string {
  const ranges = rows((i) => `let ranges_${i} = rangesOf(owned + ${i});`);
  const bounds = rows((bound) => `let bound_${bound} = vec4u(${rows((i) => `ranges_${i}[${bound}],`)});`);
  // A step that is longer than a tile loads the mask only where it needs it, which frees sixteen registers. It can also
  // run past the span's end, into keys that belong to the other span.
  const isLong = 4 * threadsPerRow > TILE;
  const key = (own: string): string => (isLong ? `select(p.keys, ${own}, ${own} < end)` : own);
  return wgsl`
    ${isLong ? "" : ranges + bounds}
    let spans = mask[p.queries + tile];
    for (var side = 0u; side < 2; side++) {
      let span = select(spans.xy, spans.zw, side == 1);
      let end = min(span.y, p.keys);
      let unmasked = unmaskedKeys(owned, side, end);
      for (var at = span.x; at < end; at += ${4 * threadsPerRow}) {
        ${dots("dots", "q", "k")}
        var scores = dots * p.scale;
        let firstKey = at + 4 * position.y;
        if (firstKey < unmasked.x || firstKey + 4 > unmasked.y) {
          ${isLong ? ranges + bounds : ""}
          ${rows((j) => `scores[${j}] = masked(scores[${j}], sees(vec4u(${key(`firstKey + ${j}`)}), bound_0, bound_1, bound_2, bound_3));`)}
        }
        ${step}
      }
    }`;
}

export const FORWARD: Pass = {
  name: "attention",
  owns: "queries",
  preloads: ["q"],
  products: 2,
  reads: ["q", "k", "v"],
  writes: ["o"],
  extraWrites: { saved: "vec4u" },
  body: (w) => wgsl`
    ${w.eachAccumulator((j) => w.sums.declare(`sums_${j}`))}
    var runningMax = vec4f(FLOOR);
    var runningSum = vec4f();
    ${eachKeyStep(
      w,
      wgsl`
        let stepMax = max(max(scores[0], scores[1]), max(scores[2], scores[3]));
        if (${w.sums.needsNewMax}) {
          let newMax = max(runningMax, rowMax(stepMax));
          // The sums so far are relative to the old maximum.
          let correction = exp(runningMax - newMax);
          runningMax = newMax;
          runningSum *= correction;
          ${w.eachAccumulator((j) => w.sums.rescale(`sums_${j}`, "correction"))}
        }
        let probs = ${blockOf((j) => `exp(scores[${j}] - runningMax)`)};
        runningSum = runningSum + probs[0] + probs[1] + probs[2] + probs[3];
        ${w.accumulate("sums", "probs", "v")}`,
    )}
    runningSum = rowSum(runningSum);
    // A query that sees no key has a sum of zero.
    runningSum = select(runningSum, vec4f(1), runningSum == vec4f());
    ${w.save("o", "sums", "1 / runningSum")}
    let logSumExp = runningMax + log(runningSum);
    // Save the log-sum-exps for backward, behind a copy of the mask.
    if (position.y == 0) {
      saved[logSumExpAt(owned, head)] = bitcast<vec4u>(logSumExp);
      if (head == 0) {
        for (var query = owned; query < min(owned + 4, p.queries); query++) {
          saved[query] = mask[query];
        }
        if (position.x == 0) {
          saved[p.queries + tile] = spans;
        }
      }
    }`,
};

export const QUERY_BACKWARD: Pass = {
  name: "attention dQ",
  owns: "queries",
  preloads: ["q", "dO"],
  products: 3,
  reads: ["q", "k", "v", "dO", "o"],
  writes: ["dQ"],
  extraWrites: { statistics: "vec2f" },
  body: (w) => wgsl`
    let logSumExp = bitcast<vec4f>(mask[logSumExpAt(owned, head)]);
    var delta = vec4f();
    for (var column = 4 * position.y; column < WIDTH; column += ${4 * w.threadsPerRow}) {
      let a = load_o(qHead, owned, column);
      let b = load_dO(qHead, owned, column);
      delta += vec4f(${rows((i) => `dot(a[${i}], b[${i}]),`)});
    }
    delta = rowSum(delta);
    for (var i = 0u; i < 4 && owned + i < p.queries && position.y == 0; i++) {
      statistics[(owned + i) * p.heads + head] = vec2f(logSumExp[i], delta[i]);
    }
    ${w.eachAccumulator((j) => w.sums.declare(`sums_${j}`))}
    ${eachKeyStep(
      w,
      wgsl`
        let probs = ${blockOf((j) => `exp(scores[${j}] - logSumExp)`)};
        ${w.dots("dProbs", "dO", "v")}
        let dScores = ${blockOf((j) => `probs[${j}] * (dProbs[${j}] - delta)`)};
        ${w.accumulate("sums", "dScores", "k")}`,
    )}
    ${w.save("dQ", "sums", "vec4f(p.scale)")}`,
};

const statisticsOf = (j: number): string => `statistics[min(firstQuery + ${j}, end - 1) * p.heads + queryHead]`;
const logSumExpOf = (j: number): string => `${statisticsOf(j)}.x`;
const deltaOf = (j: number): string => `${statisticsOf(j)}.y`;

export const KEY_BACKWARD: Pass = {
  name: "attention dK dV",
  owns: "keys",
  preloads: ["v", "k"],
  products: 4,
  reads: ["q", "k", "v", "dO"],
  writes: ["dK", "dV"],
  extraReads: { statistics: "vec2f" },
  body: (w) => wgsl`
    ${w.eachAccumulator((j) => w.sums.declare(`dKSums_${j}`) + w.sums.declare(`dVSums_${j}`))}
    let span = mask[p.queries + (p.queries + ${TILE - 1}) / ${TILE} + tile];
    let end = min(span.y, p.queries);
    // GQA: dK and dV sum over all the query heads that share this head.
    let groupSize = p.heads / p.kvHeads;
    for (var queryHead = head * groupSize; queryHead < (head + 1) * groupSize; queryHead++) {
      let qHead = headOf(queryHead, p.heads, p.queries);
      let dOHead = qHead;
      for (var at = span.x; at < end; at += ${4 * w.threadsPerRow}) {
        ${w.dots("dots", "k", "q")}
        var scores = dots * p.scale;
        let firstQuery = at + 4 * position.y;
        if (firstQuery < span.z || firstQuery + 4 > span.w) {
          ${rows(
            (j) => wgsl`{
              let r = rangesOf(firstQuery + ${j});
              scores[${j}] = masked(scores[${j}], sees(owned + vec4u(0, 1, 2, 3), r.xxxx, r.yyyy, r.zzzz, r.wwww));
            }`,
          )}
        }
        let probs = ${blockOf((j) => `exp(scores[${j}] - ${logSumExpOf(j)})`)};
        ${w.accumulate("dVSums", "probs", "dO")}
        ${w.dots("dProbs", "v", "dO")}
        // Reading the probabilities back frees sixteen registers during that product.
        let dScores = ${blockOf((j) => `${w.storedProbs?.(j) ?? `probs[${j}]`} * (dProbs[${j}] - ${deltaOf(j)})`)};
        ${w.accumulate("dKSums", "dScores", "q")}
      }
    }
    ${w.save("dK", "dKSums", "vec4f(p.scale)")}
    ${w.save("dV", "dVSums", "vec4f(1)")}`,
};

/** The declarations that all passes use. */
export const HELPERS = wgsl`
  // A row's maximum starts at FLOOR. A masked score is so far below even that one that its probability is zero.
  const FLOOR = -1e30;
  const MASKED = -2e30;
  var<private> position: vec2u; // x picks the thread's four owned rows, and y is its index among their threads

  fn rangesOf(query: u32) -> vec4u {
    return select(vec4u(), mask[min(query, p.queries - 1)], query < p.queries);
  }

  fn logSumExpAt(query: u32, head: u32) -> u32 {
    return p.queries + (p.queries + ${TILE - 1}) / ${TILE} + query / 4 * p.heads + head;
  }

  fn sees(key: vec4u, start0: vec4u, end0: vec4u, start1: vec4u, end1: vec4u) -> vec4<bool> {
    // Before a start the difference wraps around, so one comparison checks both ends.
    return (key - start0 < end0 - start0) | (key - start1 < end1 - start1);
  }

  // The keys before "end" that four queries all see in their first ranges, or in their second. They need no mask test.
  fn unmaskedKeys(first: u32, side: u32, end: u32) -> vec2u {
    var keys = vec2u(0, end);
    for (var query = first; query < first + 4; query++) {
      let ranges = rangesOf(query);
      let range = select(ranges.xy, ranges.zw, side == 1);
      keys = vec2u(max(keys.x, range.x), min(keys.y, range.y));
    }
    return keys;
  }

  fn masked(scores: vec4f, seen: vec4<bool>) -> vec4f {
    return select(vec4f(MASKED), scores, seen);
  }

  fn scaled(block: Block, factor: vec4f) -> Block {
    return ${blockOf((j) => `block[${j}] * factor`)};
  }`;
