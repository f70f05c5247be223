// Attention for decoding, where a few queries each see many keys. A tile of 32 queries would be almost empty, so here
// a group serves one query of one head, and its lanes share out the keys. It has no backward.

import type { Kernel } from "../gpu/kernel.ts";
import { TILE } from "./attention-mask.ts";
import { type AttentionShape, attentionWork } from "./attention-passes.ts";
import { wgsl } from "./template.ts";

const LANES = 128;

/** Each lane sums four channels. */
export function suitsDecoding({ queries, keys, width }: AttentionShape): boolean {
  return queries < TILE && queries < keys && width % 4 === 0 && width <= 4 * LANES;
}

export function attentionDecode({ queries, keys, heads, kvHeads, width, scale, reach }: AttentionShape): Kernel {
  const code = wgsl`
    const LANES = ${LANES}u;
    const COLUMNS = ${width / 4}u;
    // A crew has a lane for each column of V, and takes every CREWS-th key.
    const CREWS = LANES / COLUMNS;

    // A softmax over some keys: their highest score, and measured against it, the sums of weights and of weighted values.
    struct Part { high: f32, total: f32, sum: vec4f }

    var<workgroup> scores: array<f32, LANES>;
    var<workgroup> parts: array<Part, LANES>;

    fn join(a: Part, b: Part) -> Part {
      let high = max(a.high, b.high);
      let shrink = exp(vec2f(a.high, b.high) - high);
      return Part(high, a.total * shrink.x + b.total * shrink.y, a.sum * shrink.x + b.sum * shrink.y);
    }

    // Where the nth key in these ranges starts, in K or V.
    fn startOf(n: u32, ranges: vec4u, kvHead: u32) -> u32 {
      let key = select(ranges.z + n - (ranges.y - ranges.x), ranges.x + n, ranges.x + n < ranges.y);
      return (key * p.kvHeads + kvHead) * COLUMNS;
    }

    fn run(group: u32, lane: u32) {
      let kvHead = group % p.heads / (p.heads / p.kvHeads);
      var ranges = mask[group / p.heads];
      // A key in both ranges would be counted twice.
      if (ranges.z < ranges.y && ranges.x < ranges.w) {
        ranges = vec4u(min(ranges.x, ranges.z), max(ranges.y, ranges.w), 0, 0);
      }
      let count = ranges.y - ranges.x + ranges.w - ranges.z;
      let crew = lane / COLUMNS;
      var part = Part(-1e30, 0, vec4f());
      for (var first = 0u; first < count; first += LANES) {
        if (first + lane < count) {
          let start = startOf(first + lane, ranges, kvHead);
          var products = vec4f();
          for (var column = 0u; column < COLUMNS; column++) {
            products += read_q(group * COLUMNS + column) * read_k(start + column);
          }
          scores[lane] = dot(products, vec4f(p.scale));
        }
        // Every score is there before any is used.
        workgroupBarrier();
        for (var n = crew; n < min(LANES, count - first) && crew < CREWS; n += CREWS) {
          part = join(part, Part(scores[n], 1, read_v(startOf(first + n, ranges, kvHead) + lane % COLUMNS)));
        }
        // Everyone has used them before the next ones overwrite them.
        workgroupBarrier();
      }
      parts[lane] = part;
      // Every crew's part is there before the first crew joins them.
      workgroupBarrier();
      if (crew == 0) {
        for (var other = 1u; other < CREWS; other++) {
          part = join(part, parts[other * COLUMNS + lane]);
        }
        write_o(group * COLUMNS + lane, part.sum / select(part.total, 1, count == 0));
      }
    }`;
  return {
    name: "attention for decoding",
    settings: { scale },
    typed: { reads: [0, 1, 2], writes: [0], operands: [0, 1, 2] },
    shader: () => ({
      reads: { q: "vec4f", k: "vec4f", v: "vec4f", mask: "vec4u" },
      writes: { o: "vec4f" },
      sizes: { heads, kvHeads },
      scalars: { scale },
      lanes: LANES,
      groups: queries * heads,
      ...attentionWork({ queries, keys, heads, width, reach }, 2),
      code,
    }),
  };
}
