// softmax(Q K^T * scale) V, without ever storing the scores. Forward owns a tile of queries and streams the keys past
// it, keeping a running maximum and sum for each query (the "online softmax" of FlashAttention).
//
// Backward is two passes. WGSL has no f32 atomics, so one pass owns a tile of queries and writes dQ, and the other
// owns a tile of keys and writes dK and dV. Both rebuild the probabilities P from the saved log-sum-exp, and use
//   dScores = P * (dO V^T - delta) * scale,   where delta is each query's dO . O.
//
// A shader may bind only eight tensors, so each pass joins what it leaves for the next:
//   notes       from forward: the mask's entries for queries and query tiles, then for each four queries and each head,
//               their log-sum-exps. The dQ pass takes these as its mask.
//   statistics  from the dQ pass: for each query and head, the log-sum-exp and delta.

import type { Shader } from "../../gpu/kernel.ts";
import { ceilDiv, unroll, wgsl } from "../wgsl/template.ts";
import { type Reach, TILE } from "./mask.ts";
import type { Tiles } from "./tiles.ts";

/** Q is [queries, heads, width]. K and V are [keys, kvHeads, width], each head serving heads / kvHeads of Q's. */
export interface AttentionShape {
  readonly queries: number;
  readonly keys: number;
  readonly heads: number;
  readonly kvHeads: number;
  readonly width: number;
  readonly scale: number;
  /** That of the mask which is about to be uploaded. Default: every query sees every key. */
  readonly reach?: () => Reach;
}

/** For a kernel with this many matrix products for each score. */
export function attentionWork(
  {
    queries,
    keys,
    heads,
    width,
    reach = () => ({ pairs: queries * keys, widest: keys }),
  }: Omit<AttentionShape, "kvHeads" | "scale">,
  products: number,
): Pick<Shader, "work" | "flops"> {
  const perPair = 2 * products * heads * width;
  return { work: () => perPair * queries * reach().widest, flops: () => perPair * reach().pairs };
}

/** Where the log-sum-exps start in the notes, where one of them is, and the notes' size, in words. */
export function notesLayout(
  queries: number,
  heads: number,
): { logSums: number; at(query: number, head: number): number; size: number } {
  const tiles = ceilDiv(queries, TILE);
  const logSums = 4 * (queries + tiles);
  const at = (query: number, head: number): number => logSums + 4 * ((query >> 2) * heads + head) + (query % 4);
  return { logSums, at, size: logSums + tiles * TILE * heads };
}

/** What a pass is written with: the products, and its accumulators, of which each lane has a few blocks. */
export interface Writer extends Tiles {
  eachSum(line: (j: number) => string): string;
  /** Writes the accumulators `sums_j`, each times the vector `factor`, to the owned rows of a tensor. */
  save(tensor: string, sums: string, factor: string): string;
}

export interface Pass {
  readonly name: string;
  readonly owns: "queries" | "keys";
  /** The tensors whose owned rows go into its products. */
  readonly holds: readonly string[];
  /** Matrix products for each tile of scores. */
  readonly products: number;
  /** Tensors with one row for each query, and for each key. */
  readonly reads: readonly string[];
  readonly writes: readonly string[];
  readonly extraReads?: Record<string, string>;
  readonly extraWrites?: Record<string, string>;
  /** The body, in which `head` is the owned rows' head and `owned` is the lane's first row. */
  body(writer: Writer): string;
}

const rows = (line: (j: number) => string): string => unroll(4, line);
const blockOf = (line: (j: number) => string): string => `Block(${rows((j) => `${line(j)},`)})`;

/** Streams the keys that the owned queries see. `step` gets their `scores`, of which those that are not seen are MASKED. */
function eachKeyStep({ across, dots }: Writer, step: string): string {
  const ranges = rows((i) => `let ranges_${i} = rangesOf(owned + ${i});`);
  const bounds = rows((bound) => `let bound_${bound} = vec4u(${rows((i) => `ranges_${i}[${bound}],`)});`);
  // A long step loads the mask only where it needs it, which frees sixteen registers. It may also pass the span's end,
  // where the keys may belong to the other span.
  const isLong = 4 * across > TILE;
  const key = (own: string): string => (isLong ? `select(p.keys, ${own}, ${own} < end)` : own);
  return wgsl`
    ${isLong ? "" : ranges + bounds}
    let spans = mask[p.queries + tile];
    for (var side = 0u; side < 2; side++) {
      let span = select(spans.xy, spans.zw, side == 1);
      let end = min(span.y, p.keys);
      let seenByAll = keysOfAll(owned, side, end);
      for (var at = span.x; at < end; at += ${4 * across}) {
        ${dots("dots", "q", "k")}
        var scores = dots * p.scale;
        let firstKey = at + 4 * place.y;
        if (firstKey < seenByAll.x || firstKey + 4 > seenByAll.y) {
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
  holds: ["q"],
  products: 2,
  reads: ["q", "k", "v"],
  writes: ["o"],
  extraWrites: { notes: "vec4u" },
  body: (w) => wgsl`
    ${w.eachSum((j) => w.sums.declare(`sums_${j}`))}
    var high = vec4f(FLOOR);
    var total = vec4f();
    ${eachKeyStep(
      w,
      wgsl`
        let top = max(max(scores[0], scores[1]), max(scores[2], scores[3]));
        if (${w.sums.needRescaling}) {
          let newHigh = max(high, rowMax(top));
          // What was summed so far was measured against the old maximum.
          let shrink = exp(high - newHigh);
          high = newHigh;
          total *= shrink;
          ${w.eachSum((j) => w.sums.rescale(`sums_${j}`, "shrink"))}
        }
        let weights = ${blockOf((j) => `exp(scores[${j}] - high)`)};
        total = total + weights[0] + weights[1] + weights[2] + weights[3];
        ${w.gather("sums", "weights", "v")}`,
    )}
    total = rowSum(total);
    // A query that sees no key has a total of zero.
    total = select(total, vec4f(1), total == vec4f());
    ${w.save("o", "sums", "1 / total")}
    let logSum = high + log(total);
    if (place.y == 0) {
      notes[logSumAt(owned, head)] = bitcast<vec4u>(logSum);
      if (head == 0) {
        for (var query = owned; query < min(owned + 4, p.queries); query++) {
          notes[query] = mask[query];
        }
        if (place.x == 0) {
          notes[p.queries + tile] = spans;
        }
      }
    }`,
};

export const QUERY_BACKWARD: Pass = {
  name: "attention dQ",
  owns: "queries",
  holds: ["q", "dO"],
  products: 3,
  reads: ["q", "k", "v", "dO", "o"],
  writes: ["dQ"],
  extraWrites: { statistics: "vec2f" },
  body: (w) => wgsl`
    let logSum = bitcast<vec4f>(mask[logSumAt(owned, head)]);
    var delta = vec4f();
    for (var column = 4 * place.y; column < WIDTH; column += ${4 * w.across}) {
      let a = load_o(qHead, owned, column);
      let b = load_dO(qHead, owned, column);
      delta += vec4f(${rows((i) => `dot(a[${i}], b[${i}]),`)});
    }
    delta = rowSum(delta);
    for (var i = 0u; i < 4 && owned + i < p.queries && place.y == 0; i++) {
      statistics[(owned + i) * p.heads + head] = vec2f(logSum[i], delta[i]);
    }
    ${w.eachSum((j) => w.sums.declare(`sums_${j}`))}
    ${eachKeyStep(
      w,
      wgsl`
        let weights = ${blockOf((j) => `exp(scores[${j}] - logSum)`)};
        ${w.dots("dWeights", "dO", "v")}
        let dScores = ${blockOf((j) => `weights[${j}] * (dWeights[${j}] - delta)`)};
        ${w.gather("sums", "dScores", "k")}`,
    )}
    ${w.save("dQ", "sums", "vec4f(p.scale)")}`,
};

const statistics = (j: number): string => `statistics[min(firstQuery + ${j}, end - 1) * p.heads + queryHead]`;

export const KEY_BACKWARD: Pass = {
  name: "attention dK dV",
  owns: "keys",
  holds: ["v", "k"],
  products: 4,
  reads: ["q", "k", "v", "dO"],
  writes: ["dK", "dV"],
  extraReads: { statistics: "vec2f" },
  body: (w) => wgsl`
    ${w.eachSum((j) => w.sums.declare(`keySums_${j}`) + w.sums.declare(`valueSums_${j}`))}
    let span = mask[p.queries + (p.queries + ${TILE - 1}) / ${TILE} + tile];
    let end = min(span.y, p.queries);
    let sharing = p.heads / p.kvHeads;
    for (var queryHead = head * sharing; queryHead < (head + 1) * sharing; queryHead++) {
      let qHead = headOf(queryHead, p.heads, p.queries);
      let dOHead = qHead;
      for (var at = span.x; at < end; at += ${4 * w.across}) {
        ${w.dots("dots", "k", "q")}
        var scores = dots * p.scale;
        let firstQuery = at + 4 * place.y;
        if (firstQuery < span.z || firstQuery + 4 > span.w) {
          ${rows(
            (j) => wgsl`{
              let r = rangesOf(firstQuery + ${j});
              scores[${j}] = masked(scores[${j}], sees(owned + vec4u(0, 1, 2, 3), r.xxxx, r.yyyy, r.zzzz, r.wwww));
            }`,
          )}
        }
        let weights = ${blockOf((j) => `exp(scores[${j}] - ${statistics(j)}.x)`)};
        ${w.gather("valueSums", "weights", "dO")}
        ${w.dots("dWeights", "v", "dO")}
        // Reading the weights back frees sixteen registers during that product.
        let dScores = ${blockOf((j) => `${w.keptWeights?.(j) ?? `weights[${j}]`} * (dWeights[${j}] - ${statistics(j)}.y)`)};
        ${w.gather("keySums", "dScores", "q")}
      }
    }
    ${w.save("dK", "keySums", "vec4f(p.scale)")}
    ${w.save("dV", "valueSums", "vec4f(1)")}`,
};

export const HELPERS = wgsl`
  // A row's maximum starts at FLOOR. A masked score is so far below even that one that its weight is zero.
  const FLOOR = -1e30;
  const MASKED = -2e30;
  var<private> place: vec2u; // the lane's four owned rows, and its place among the lanes that serve them

  fn rangesOf(query: u32) -> vec4u {
    return select(vec4u(), mask[min(query, p.queries - 1)], query < p.queries);
  }

  fn logSumAt(query: u32, head: u32) -> u32 {
    return p.queries + (p.queries + ${TILE - 1}) / ${TILE} + query / 4 * p.heads + head;
  }

  fn sees(key: vec4u, start0: vec4u, end0: vec4u, start1: vec4u, end1: vec4u) -> vec4<bool> {
    // Before a start the difference wraps around, so one comparison checks both ends.
    return (key - start0 < end0 - start0) | (key - start1 < end1 - start1);
  }

  // The keys before "end" that four queries all see in their first ranges, or in their second. They need no mask test.
  fn keysOfAll(first: u32, side: u32, end: u32) -> vec2u {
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
