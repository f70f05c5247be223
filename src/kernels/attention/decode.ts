// Flash-Decoding: attention for generation, where each query has its own long KV cache. A tile of 32 queries would
// share nothing, so a workgroup serves one query of one head, and its threads divide the keys. A small batch would
// still leave most of a GPU idle, so long sequences are also split among workgroups, and a second launch merges their
// partial softmaxes. The splits depend only on a sequence's own length, so results are batch-invariant.

import type { Kernel, Shader } from "../../gpu/kernel.ts";
import { ceilDiv, eachItem, wgsl } from "../wgsl/template.ts";
import { type AttentionShape, attentionWork } from "./passes.ts";

const THREADS = 128;
const [MAX_SPLITS, MIN_KEYS] = [8, 2 * THREADS];

/** Each thread sums four channels. */
export function canDecode(width: number): boolean {
  return width % 4 === 0 && width <= 4 * THREADS;
}

const PARTIAL_SOFTMAX = wgsl`
  // A softmax over some of the keys: their maximum score, the sum of exp(score - maximum), and V weighted by those.
  struct Partial { maxScore: f32, sumExp: f32, output: vec4f }

  fn merge(a: Partial, b: Partial) -> Partial {
    let maxScore = max(a.maxScore, b.maxScore);
    let correction = exp(vec2f(a.maxScore, b.maxScore) - maxScore);
    return Partial(
      maxScore,
      a.sumExp * correction.x + b.sumExp * correction.y,
      a.output * correction.x + b.output * correction.y
    );
  }

  // A query that sees no key has a sum of zero.
  fn resultOf(partial: Partial) -> vec4f {
    return partial.output / select(partial.sumExp, 1, partial.sumExp == 0);
  }`;

export function attentionDecode(shape: AttentionShape): Kernel {
  return {
    name: "attention for decoding",
    settings: { scale: shape.scale },
    typed: { reads: [0, 1, 2], writes: [0], operands: [0, 1, 2] },
    // A CPU has no idle cores to fill, and pays for each thread at each barrier.
    tuning: () => ({ key: "decode attention", variants: ({ kernels }) => [kernels === "gpu" ? "split" : "whole"] }),
    shader: (variant) => decodeShader(shape, variant === "split"),
  };
}

function decodeShader(shape: AttentionShape, isSplit: boolean): Shader {
  const { queries, keys, heads, kvHeads, width, scale } = shape;
  const columns = width / 4;
  const [threads, splits] = isSplit ? [THREADS, Math.min(MAX_SPLITS, ceilDiv(keys, MIN_KEYS))] : [columns, 1];
  const vectors = queries * heads * columns;
  const code = wgsl`
    const THREADS = ${threads}u;
    const COLUMNS = ${columns}u;
    // COLUMNS threads read one row of V, so the workgroup reads this many rows at once.
    const ROWS = THREADS / COLUMNS;
    ${PARTIAL_SOFTMAX}

    var<workgroup> scores: array<f32, THREADS>;
    var<workgroup> partials: array<Partial, THREADS>;

    // Where the nth key in these ranges starts, in K or V.
    fn startOf(n: u32, ranges: vec4u, kvHead: u32) -> u32 {
      let key = select(ranges.z + n - (ranges.y - ranges.x), ranges.x + n, ranges.x + n < ranges.y);
      return (key * p.kvHeads + kvHead) * COLUMNS;
    }

    fn run(group: u32, thread: u32) {
      let queryHead = group / p.splits;
      let split = group % p.splits;
      let kvHead = queryHead % p.heads / (p.heads / p.kvHeads);
      var ranges = mask[queryHead / p.heads];
      // A key in both ranges would be counted twice.
      if (ranges.z < ranges.y && ranges.x < ranges.w) {
        ranges = vec4u(min(ranges.x, ranges.z), max(ranges.y, ranges.w), 0, 0);
      }
      let count = ranges.y - ranges.x + ranges.w - ranges.z;
      let keysPerSplit = ${isSplit ? `(count + ${MAX_SPLITS * MIN_KEYS - 1}) / ${MAX_SPLITS * MIN_KEYS} * ${MIN_KEYS}` : "count"};
      let end = min(count, (split + 1) * keysPerSplit);
      let row = thread / COLUMNS;
      var partial = Partial(-1e30, 0, vec4f());
      for (var first = split * keysPerSplit; first < end; first += THREADS) {
        if (first + thread < end) {
          let start = startOf(first + thread, ranges, kvHead);
          var products = vec4f();
          for (var column = 0u; column < COLUMNS; column++) {
            products += read_q(queryHead * COLUMNS + column) * read_k(start + column);
          }
          scores[thread] = dot(products, vec4f(p.scale));
        }
        // Every score is written before any is read.
        workgroupBarrier();
        for (var n = row; n < min(THREADS, end - first) && row < ROWS; n += ROWS) {
          partial = merge(partial, Partial(scores[n], 1, read_v(startOf(first + n, ranges, kvHead) + thread % COLUMNS)));
        }
        // Every thread has read the scores before the next ones overwrite them.
        workgroupBarrier();
      }
      partials[thread] = partial;
      // Every partial softmax is written before the first row's threads merge them.
      workgroupBarrier();
      if (row == 0) {
        for (var other = 1u; other < ROWS; other++) {
          partial = merge(partial, partials[other * COLUMNS + thread]);
        }
        let at = queryHead * COLUMNS + thread;
        #if ${splits > 1}
          write_o(2 * (at * p.splits + split), vec4f(partial.maxScore, partial.sumExp, 0, 0));
          write_o(2 * (at * p.splits + split) + 1, partial.output);
        #else
          write_o(at, resultOf(partial));
        #endif
      }
    }`;
  return {
    reads: { q: "vec4f", k: "vec4f", v: "vec4f", mask: "vec4u" },
    writes: { o: "vec4f" },
    sizes: { heads, kvHeads, splits },
    scalars: { scale },
    threads,
    groups: queries * heads * splits,
    finish: splits > 1 ? { scratch: 8 * vectors * splits, shader: mergeSplits(vectors, splits) } : undefined,
    ...attentionWork(shape, 2),
    code,
  };
}

function mergeSplits(vectors: number, splits: number): Shader {
  const code = wgsl`
    ${PARTIAL_SOFTMAX}

    fn item(i: u32) {
      var partial = partials[i * p.splits];
      for (var split = 1u; split < p.splits; split++) {
        let other = partials[i * p.splits + split];
        // A short sequence leaves the later splits empty. Skipping them keeps its result bit-identical to one launch's.
        if (other.sumExp != 0) {
          partial = merge(partial, other);
        }
      }
      write_o(i, resultOf(partial));
    }`;
  return eachItem(vectors, { reads: { partials: "Partial" }, writes: { o: "vec4f" }, sizes: { splits }, code });
}
