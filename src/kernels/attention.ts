// softmax(Q K^T * scale) V, without ever storing the scores. Forward owns a tile of queries and streams the keys past
// it, keeping a running maximum and sum for each query (the "online softmax" of FlashAttention).
//
// Backward is two passes. WGSL has no f32 atomics, so one pass owns a tile of queries and writes dQ, and the other
// owns a tile of keys and writes dK and dV. Both rebuild the probabilities P from the saved log-sum-exp, and use
//   dScores = P * (dO V^T - delta) * scale,   where delta is each query's dO . O.

import type { Kernel, Shader, Tuning } from "../gpu/kernel.ts";
import type { NumberType } from "../gpu/number-types.ts";
import { encodeMask, TILE } from "./attention-mask.ts";
import { TILE_VARIANTS, type Tiles } from "./attention-tiles.ts";
import { BLOCK_MATH, blockElement, blockLoader, blockSaver } from "./blocks.ts";
import { ceilDiv, eachItem, floatsPerLoad, unroll, wgsl } from "./template.ts";

/** Q is [queries, heads, width]. K and V are [keys, kvHeads, width], each head serving heads / kvHeads of Q's. */
export interface AttentionShape {
  readonly queries: number;
  readonly keys: number;
  readonly heads: number;
  readonly kvHeads: number;
  readonly width: number;
  readonly scale: number;
}

/** What a pass is written with: the products, and its accumulators, of which each lane has a few blocks. */
interface Writer extends Tiles {
  eachSum(line: (j: number) => string): string;
  /** Writes the accumulators `sums_j`, each times the vector `factor`, to the owned rows of a tensor. */
  save(tensor: string, sums: string, factor: string): string;
}

interface Pass {
  readonly name: string;
  readonly owns: "queries" | "keys";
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
function eachKeyStep({ across }: Writer, step: string): string {
  return wgsl`
    ${rows((i) => `let ranges_${i} = rangesOf(owned + ${i});`)}
    ${rows((bound) => `let bound_${bound} = vec4u(${rows((i) => `ranges_${i}[${bound}],`)});`)}
    let spans = mask[p.queries + tile];
    for (var side = 0u; side < 2; side++) {
      let span = select(spans.xy, spans.zw, side == 1);
      for (var at = span.x; at < min(span.y, p.keys); at += ${4 * across}) {
        ${rows((j) => `let seen_${j} = sees(vec4u(at + 4 * place.y + ${j}), bound_0, bound_1, bound_2, bound_3);`)}
        ${step}
      }
    }`;
}

const FORWARD: Pass = {
  name: "attention",
  owns: "queries",
  reads: ["q", "k", "v"],
  writes: ["o"],
  extraWrites: { logSums: "f32" },
  body: (w) => wgsl`
    ${w.hold("q")}
    ${w.eachSum((j) => `var sums_${j} = Block();`)}
    var high = vec4f(FLOOR);
    var total = vec4f();
    ${eachKeyStep(
      w,
      wgsl`
        ${w.dots("dots", "q", "k")}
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
    for (var i = 0u; i < 4 && owned + i < p.queries && place.y == 0; i++) {
      logSums[(owned + i) * p.heads + head] = logSum[i];
    }`,
};

const QUERY_BACKWARD: Pass = {
  name: "attention dQ",
  owns: "queries",
  reads: ["q", "k", "v", "dO"],
  writes: ["dQ"],
  extraReads: { statistics: "vec2f" },
  body: (w) => wgsl`
    ${w.hold("q")}
    ${w.hold("dO")}
    ${rows((i) => `let statistics_${i} = statistics[min(owned + ${i}, p.queries - 1) * p.heads + head];`)}
    let logSum = vec4f(${rows((i) => `statistics_${i}.x,`)});
    let delta = vec4f(${rows((i) => `statistics_${i}.y,`)});
    ${w.eachSum((j) => `var sums_${j} = Block();`)}
    ${eachKeyStep(
      w,
      wgsl`
        ${w.dots("dots", "q", "k")}
        ${w.dots("dWeights", "dO", "v")}
        let dScores = ${blockOf((j) => `weightOf(dots[${j}], logSum, seen_${j}) * (dWeights[${j}] - delta)`)};
        ${w.gather("sums", "dScores", "k")}`,
    )}
    ${w.save("dQ", "sums", "vec4f(p.scale)")}`,
};

const KEY_BACKWARD: Pass = {
  name: "attention dK dV",
  owns: "keys",
  reads: ["q", "k", "v", "dO"],
  writes: ["dK", "dV"],
  extraReads: { statistics: "vec2f" },
  body: (w) => wgsl`
    ${w.hold("k")}
    ${w.hold("v")}
    ${w.eachSum((j) => `var keySums_${j} = Block();\nvar valueSums_${j} = Block();`)}
    let ownedKeys = owned + vec4u(0, 1, 2, 3);
    let span = mask[p.queries + (p.queries + ${TILE - 1}) / ${TILE} + tile];
    let sharing = p.heads / p.kvHeads;
    for (var queryHead = head * sharing; queryHead < (head + 1) * sharing; queryHead++) {
      let qHead = headOf(queryHead, p.heads, p.queries);
      let dOHead = qHead;
      for (var at = span.x; at < min(span.y, p.queries); at += ${4 * w.across}) {
        ${w.dots("dots", "k", "q")}
        ${w.dots("dWeights", "v", "dO")}
        var weights: Block;
        var dScores: Block;
        ${rows(
          (j) => wgsl`{
            let query = at + 4 * place.y + ${j};
            let r = rangesOf(query);
            let s = statistics[min(query, p.queries - 1) * p.heads + queryHead];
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

const HELPERS = wgsl`
  const FLOOR = -1e30;
  var<private> place: vec2u; // the lane's four owned rows, and its place among the lanes that serve them

  fn rangesOf(query: u32) -> vec4u {
    return select(vec4u(), mask[min(query, p.queries - 1)], query < p.queries);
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

function passShader(pass: Pass, shape: AttentionShape, variant: string): Shader {
  const { queries, keys, heads, kvHeads, width, scale } = shape;
  const tiles = TILE_VARIANTS[variant](width);
  const aligned = width % 4 === 0;
  const headStride = aligned ? width / 4 : width;
  const eachSum: Writer["eachSum"] = (line) => unroll(ceilDiv(width, 4 * tiles.across), line);
  const save: Writer["save"] = (tensor, sums, factor) =>
    eachSum((j) => {
      const column = `4 * (place.y + ${j * tiles.across})`;
      return `save_${tensor}(ownedHead, owned, ${column}, transpose(scaled(${sums}_${j}, ${factor})));`;
    });
  const bind = (names: readonly string[]) => Object.fromEntries(names.map((name) => [name, blockElement(aligned)]));
  const ownsQueries = pass.owns === "queries";
  const ownedHeads = ownsQueries ? "p.heads" : "p.kvHeads";
  return {
    reads: { ...bind(pass.reads), mask: "vec4u", ...pass.extraReads },
    writes: { ...bind(pass.writes), ...pass.extraWrites },
    sizes: { queries, keys, heads, kvHeads },
    scalars: { scale },
    lanes: (TILE / 4) * tiles.across,
    groups: ceilDiv(shape[pass.owns], TILE) * (ownsQueries ? heads : kvHeads),
    // The mask is not known yet, so this assumes a causal one over at most 8,192 keys.
    work: (pass.reads.length + pass.writes.length) * queries * Math.min(keys, 8192) * heads * width,
    code: wgsl`
      ${BLOCK_MATH}
      ${HELPERS}
      ${tiles.shared}
      ${pass.reads.map((tensor) => blockLoader(tensor, aligned)).join("\n")}
      ${pass.writes.map((tensor) => blockSaver(tensor, aligned, (at, value) => `write_${tensor}(${at}, ${value})`)).join("\n")}

      fn headOf(head: u32, heads: u32, rows: u32) -> Matrix {
        return Matrix(head * ${headStride}, heads * ${headStride}, rows, ${width});
      }

      fn run(group: u32, lane: u32) {
        // Written out for one lane across, so that the compiler sees that all lanes stream the same rows.
        place = ${tiles.across > 1 ? `vec2u(lane / ${tiles.across}, lane % ${tiles.across})` : "vec2u(lane, 0)"};
        let tile = group / ${ownedHeads};
        let head = group % ${ownedHeads};
        let owned = tile * ${TILE} + 4 * place.x;
        let ownedHead = headOf(head, ${ownedHeads}, p.${pass.owns});
        #if ${ownsQueries}
          let qHead = ownedHead;
          let dOHead = ownedHead;
          let kHead = headOf(head / (p.heads / p.kvHeads), p.kvHeads, p.keys);
        #else
          let kHead = ownedHead;
        #endif
        let vHead = kHead;
        ${pass.body({ ...tiles, eachSum, save })}
      }`,
  };
}

function tuningFor(width: number, type: NumberType): Tuning {
  return {
    key: `attention ${type} ${width}`,
    variants: ({ software }) => {
      if (width > 64) return ["workgroup"];
      return software ? ["registers", "workgroup"] : ["workgroup", "registers"];
    },
    sample: ({ software }) => {
      const [tokens, heads] = software ? [128, 4] : [1024, 12];
      const size = tokens * heads * width;
      const shape = { queries: tokens, keys: tokens, heads, kvHeads: heads, width, scale: 1 };
      const kernel = { ...attentionForward(shape), types: { reads: [type, type, type] } };
      return {
        inputs: [size, size, size, encodeMask(tokens, tokens, (query) => [0, query + 1])],
        launches: [{ kernel, inputs: [0, 1, 2, 3], outputSizes: [size, tokens * heads] }],
      };
    },
  };
}

const kernelOf =
  (pass: Pass) =>
  (shape: AttentionShape): Kernel => ({
    name: pass.name,
    settings: { scale: shape.scale },
    typed: {
      reads: [...pass.reads.keys()],
      writes: shape.width % 4 === 0 ? [...pass.writes.keys()] : [],
      operands: [...pass.reads.keys()],
    },
    tuning: ([type = "f32"]) => tuningFor(shape.width, type),
    shader: (variant) => passShader(pass, shape, variant),
  });

export const attentionForward: (shape: AttentionShape) => Kernel = kernelOf(FORWARD);
export const attentionQueryBackward = kernelOf(QUERY_BACKWARD);
export const attentionKeyBackward = kernelOf(KEY_BACKWARD);

/** For each query and head, the pair (log-sum-exp, delta). Joined, they leave backward within eight bindings. */
export function attentionStatistics({ queries, heads, width }: AttentionShape): Kernel {
  const { count, type, alias } = floatsPerLoad(width);
  const code = wgsl`
    ${alias}

    fn item(i: u32) {
      var sum = F();
      for (var at = i * p.columns; at < (i + 1) * p.columns; at++) {
        sum += read_o(at) * read_dO(at);
      }
      statistics[i] = vec2f(logSums[i], ${count > 1 ? "dot(sum, F(1))" : "sum"});
    }`;
  const reads = { o: type, dO: type, logSums: "f32" };
  const shader = { reads, writes: { statistics: "vec2f" }, sizes: { columns: width / count }, code };
  return { name: "attention statistics", typed: { reads: [0, 1] }, shader: () => eachItem(queries * heads, shader) };
}
