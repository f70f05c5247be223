// Attention for decoding (Flash-Decoding), where each query has many keys of its own. A tile of 32 queries would share
// nothing, so a workgroup serves one query of one head, and its threads share out the keys. A few sequences would still
// leave most of a GPU idle, so long rows of keys are split among workgroups, and a second launch joins their partial
// softmaxes. Where a row is split depends only on its own length. It has no backward.

import type { Kernel, Shader } from "../../gpu/kernel.ts";
import { ceilDiv, eachItem, wgsl } from "../wgsl/template.ts";
import { type AttentionShape, attentionWork } from "./passes.ts";

const THREADS = 128;
const [MOST_SPLITS, FEWEST_KEYS] = [8, 2 * THREADS];

/** Each thread sums four channels. */
export function canDecode(width: number): boolean {
  return width % 4 === 0 && width <= 4 * THREADS;
}

const PARTS = wgsl`
  // A softmax over some keys: their highest score, and measured against it, the sums of weights and of weighted values.
  struct Part { high: f32, total: f32, sum: vec4f }

  fn join(a: Part, b: Part) -> Part {
    let high = max(a.high, b.high);
    let shrink = exp(vec2f(a.high, b.high) - high);
    return Part(high, a.total * shrink.x + b.total * shrink.y, a.sum * shrink.x + b.sum * shrink.y);
  }

  // A query that sees no key has a total of zero.
  fn resultOf(part: Part) -> vec4f {
    return part.sum / select(part.total, 1, part.total == 0);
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
  const [threads, splits] = isSplit ? [THREADS, Math.min(MOST_SPLITS, ceilDiv(keys, FEWEST_KEYS))] : [columns, 1];
  const vectors = queries * heads * columns;
  const code = wgsl`
    const THREADS = ${threads}u;
    const COLUMNS = ${columns}u;
    // COLUMNS threads read one row of V, so the workgroup reads this many rows at once.
    const ROWS = THREADS / COLUMNS;
    ${PARTS}

    var<workgroup> scores: array<f32, THREADS>;
    var<workgroup> parts: array<Part, THREADS>;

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
      let share = ${isSplit ? `(count + ${MOST_SPLITS * FEWEST_KEYS - 1}) / ${MOST_SPLITS * FEWEST_KEYS} * ${FEWEST_KEYS}` : "count"};
      let end = min(count, (split + 1) * share);
      let row = thread / COLUMNS;
      var part = Part(-1e30, 0, vec4f());
      for (var first = split * share; first < end; first += THREADS) {
        if (first + thread < end) {
          let start = startOf(first + thread, ranges, kvHead);
          var products = vec4f();
          for (var column = 0u; column < COLUMNS; column++) {
            products += read_q(queryHead * COLUMNS + column) * read_k(start + column);
          }
          scores[thread] = dot(products, vec4f(p.scale));
        }
        // Every score is there before any is used.
        workgroupBarrier();
        for (var n = row; n < min(THREADS, end - first) && row < ROWS; n += ROWS) {
          part = join(part, Part(scores[n], 1, read_v(startOf(first + n, ranges, kvHead) + thread % COLUMNS)));
        }
        // Everyone has used them before the next ones overwrite them.
        workgroupBarrier();
      }
      parts[thread] = part;
      // Every part is there before the first threads join them.
      workgroupBarrier();
      if (row == 0) {
        for (var other = 1u; other < ROWS; other++) {
          part = join(part, parts[other * COLUMNS + thread]);
        }
        let at = queryHead * COLUMNS + thread;
        #if ${splits > 1}
          write_o(2 * (at * p.splits + split), vec4f(part.high, part.total, 0, 0));
          write_o(2 * (at * p.splits + split) + 1, part.sum);
        #else
          write_o(at, resultOf(part));
        #endif
      }
    }`;
  return {
    reads: { q: "vec4f", k: "vec4f", v: "vec4f", mask: "vec4u" },
    writes: { o: "vec4f" },
    sizes: { heads, kvHeads, splits },
    scalars: { scale },
    lanes: threads,
    groups: queries * heads * splits,
    finish: splits > 1 ? { scratch: 8 * vectors * splits, shader: joinSplits(vectors, splits) } : undefined,
    ...attentionWork(shape, 2),
    code,
  };
}

function joinSplits(vectors: number, splits: number): Shader {
  const code = wgsl`
    ${PARTS}

    fn item(i: u32) {
      var part = parts[i * p.splits];
      for (var split = 1u; split < p.splits; split++) {
        let other = parts[i * p.splits + split];
        // A short row leaves the later splits empty, and its result is then that of one launch, to the bit.
        if (other.total != 0) {
          part = join(part, other);
        }
      }
      write_o(i, resultOf(part));
    }`;
  return eachItem(vectors, { reads: { parts: "Part" }, writes: { o: "vec4f" }, sizes: { splits }, code });
}
