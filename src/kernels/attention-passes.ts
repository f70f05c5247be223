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

import type { Shader } from "../gpu/kernel.ts";
import { type Reach, TILE } from "./attention-mask.ts";
import type { Tiles } from "./attention-tiles.ts";
import { ceilDiv, unroll, wgsl } from "./template.ts";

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

/** Streams the keys that the owned queries see. In `step`, `seen_j` says which of them see streamed key j. */
function eachKeyStep({ across }: Writer, products: string, step: string): string {
  const bounds = wgsl`
    ${rows((i) => `let ranges_${i} = rangesOf(owned + ${i});`)}
    ${rows((bound) => `let bound_${bound} = vec4u(${rows((i) => `ranges_${i}[${bound}],`)});`)}`;
  // A long step loads the mask anew, which frees sixteen registers. It may also pass the span's end, where the keys may
  // belong to the other span.
  const isLong = 4 * across > TILE;
  const key = (own: string): string => (isLong ? `select(p.keys, ${own}, ${own} < end)` : own);
  return wgsl`
    ${isLong ? "" : bounds}
    let spans = mask[p.queries + tile];
    for (var side = 0u; side < 2; side++) {
      let span = select(spans.xy, spans.zw, side == 1);
      let end = min(span.y, p.keys);
      for (var at = span.x; at < end; at += ${4 * across}) {
        ${products}
        ${isLong ? bounds : ""}
        ${rows((j) => `let seen_${j} = sees(vec4u(${key(`at + 4 * place.y + ${j}`)}), bound_0, bound_1, bound_2, bound_3);`)}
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
    ${w.eachSum((j) => `var sums_${j} = Block();`)}
    var high = vec4f(FLOOR);
    var total = vec4f();
    ${eachKeyStep(
      w,
      w.dots("dots", "q", "k"),
      wgsl`
        let scores = ${blockOf((j) => `select(vec4f(FLOOR), dots[${j}] * p.scale, seen_${j})`)};
        let newHigh = max(high, rowMax(max(max(scores[0], scores[1]), max(scores[2], scores[3]))));
        let weights = ${blockOf((j) => `select(vec4f(), exp(scores[${j}] - newHigh), seen_${j})`)};
        // What was summed so far was measured against the old maximum.
        let shrink = exp(high - newHigh);
        high = newHigh;
        total = total * shrink + weights[0] + weights[1] + weights[2] + weights[3];
        ${w.eachSum((j) => `sums_${j} = scaled(sums_${j}, shrink);`)}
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
    ${w.eachSum((j) => `var sums_${j} = Block();`)}
    ${eachKeyStep(
      w,
      w.dots("dots", "q", "k"),
      wgsl`
        let weights = ${blockOf((j) => `weightOf(dots[${j}], logSum, seen_${j})`)};
        ${w.dots("dWeights", "dO", "v")}
        let dScores = ${blockOf((j) => `weights[${j}] * (dWeights[${j}] - delta)`)};
        ${w.gather("sums", "dScores", "k")}`,
    )}
    ${w.save("dQ", "sums", "vec4f(p.scale)")}`,
};

export const KEY_BACKWARD: Pass = {
  name: "attention dK dV",
  owns: "keys",
  holds: ["k", "v"],
  products: 4,
  reads: ["q", "k", "v", "dO"],
  writes: ["dK", "dV"],
  extraReads: { statistics: "vec2f" },
  body: (w) => wgsl`
    ${w.eachSum((j) => `var keySums_${j} = Block();\nvar valueSums_${j} = Block();`)}
    let ownedKeys = owned + vec4u(0, 1, 2, 3);
    let span = mask[p.queries + (p.queries + ${TILE - 1}) / ${TILE} + tile];
    let end = min(span.y, p.queries);
    let sharing = p.heads / p.kvHeads;
    for (var queryHead = head * sharing; queryHead < (head + 1) * sharing; queryHead++) {
      let qHead = headOf(queryHead, p.heads, p.queries);
      let dOHead = qHead;
      for (var at = span.x; at < end; at += ${4 * w.across}) {
        ${w.dots("dots", "k", "q")}
        ${w.dots("dWeights", "v", "dO")}
        var weights: Block;
        var dScores: Block;
        ${rows(
          (j) => wgsl`{
            let query = at + 4 * place.y + ${j};
            let r = rangesOf(query);
            let s = statistics[min(query, end - 1) * p.heads + queryHead];
            weights[${j}] = weightOf(dots[${j}], s.xxxx, sees(ownedKeys, r.xxxx, r.yyyy, r.zzzz, r.wwww));
            dScores[${j}] = weights[${j}] * (dWeights[${j}] - s.y);
          }`,
        )}
        ${w.gather("valueSums", "weights", "dO")}
        ${w.gather("keySums", "dScores", "q")}
      }
    }
    ${w.save("dK", "keySums", "vec4f(p.scale)")}
    ${w.save("dV", "valueSums", "vec4f(1)")}`,
};

export const HELPERS = wgsl`
  const FLOOR = -1e30;
  var<private> place: vec2u; // the lane's four owned rows, and its place among the lanes that serve them

  fn rangesOf(query: u32) -> vec4u {
    return select(vec4u(), mask[min(query, p.queries - 1)], query < p.queries);
  }

  fn logSumAt(query: u32, head: u32) -> u32 {
    return p.queries + (p.queries + ${TILE - 1}) / ${TILE} + query / 4 * p.heads + head;
  }

  fn sees(key: vec4u, start0: vec4u, end0: vec4u, start1: vec4u, end1: vec4u) -> vec4<bool> {
    return ((key >= start0) & (key < end0)) | ((key >= start1) & (key < end1));
  }

  fn weightOf(dots: vec4f, logSum: vec4f, seen: vec4<bool>) -> vec4f {
    return select(vec4f(), exp(dots * p.scale - logSum), seen);
  }

  fn scaled(block: Block, factor: vec4f) -> Block {
    return ${blockOf((j) => `block[${j}] * factor`)};
  }`;
