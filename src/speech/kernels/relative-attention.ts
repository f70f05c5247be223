// The kernels around relative-position attention's matmuls: the transposes to and from heads-first, and the softmax.
//
// With heads first, [heads, clips, padded frames, head width], one matmul scores a head's queries from all clips
// against its table of positions. Frames are padded to a multiple of four, so the matmuls always use vector loads, and
// a new clip length needs no new shader.

import type { Kernel, Shader } from "../../gpu/kernel.ts";
import { eachRow, rowTuning } from "../../kernels/wgsl/rows.ts";
import { eachItem, floatsPerLoad, ifVec4, unroll, wgsl } from "../../kernels/wgsl/template.ts";

export interface HeadsShape {
  readonly clips: number;
  readonly frames: number;
  readonly padded: number;
  readonly heads: number;
  readonly headWidth: number;
}

/**
 * A row may hold several *sections* side by side, such as Q, K and V. This lists the section of each heads-first
 * tensor. Two tensors may come from the same section.
 */
export type Sections = readonly number[];

function headSizes({ clips, frames, padded, heads, headWidth }: HeadsShape): Record<string, number> {
  return { clips, frames, padded, heads, columns: headWidth / floatsPerLoad(headWidth).count };
}

function numbered(name: string, count: number, type: string): Record<string, string> {
  return Object.fromEntries(Array.from({ length: count }, (_, n) => [`${name}${n}`, type]));
}

/**
 * From [clips, frames, sections * heads * head width] to heads first. The first outputs each get one of the `biases`.
 * If it is `masked`, the last input holds the clips' lengths. Padding becomes zero, so no product can overflow on it.
 */
export function toHeadsKernel(shape: HeadsShape, sections: Sections, biases: number, masked: boolean): Kernel {
  const { clips, padded, heads, headWidth } = shape;
  const { count, type, alias } = floatsPerLoad(headWidth);
  const value = (n: number): string =>
    `read_x(at + ${sections[n]} * width)${n < biases ? ` + offset${n}[column]` : ""}`;
  const code = wgsl`
    ${alias}

    fn item(i: u32) {
      let row = i / p.columns;
      let frame = row % p.padded;
      let clip = row / p.padded % p.clips;
      let column = row / p.padded / p.clips * p.columns + i % p.columns;
      let width = p.heads * p.columns;
      let real = frame < ${masked ? "min(lengths[clip], p.frames)" : "p.frames"};
      let at = select(0, clip * p.frames + frame, real) * ${Math.max(...sections) + 1} * width + column;
      ${unroll(sections.length, (n) => `write_y${n}(i, select(Floats(), ${value(n)}, real));`)}
    }`;
  const reads = { x: type, ...numbered("offset", biases, type), ...(masked && { lengths: "u32" }) };
  const shader = { reads, writes: numbered("y", sections.length, type), sizes: headSizes(shape), code };
  return {
    name: "to heads",
    settings: { sections },
    typed: { reads: [0], writes: ifVec4(type, ...sections.keys()) },
    shader: () => eachItem((heads * clips * padded * headWidth) / count, shader),
  };
}

/** The inverse of `toHeadsKernel`. Inputs that belong to the same section are added. */
export function fromHeadsKernel(shape: HeadsShape, sections: Sections): Kernel {
  const { clips, frames, heads, headWidth } = shape;
  const { count, type } = floatsPerLoad(headWidth);
  const total = Math.max(...sections) + 1;
  const sum = (section: number): string =>
    sections.flatMap((each, n) => (each === section ? [`read_x${n}(at)`] : [])).join(" + ");
  const code = wgsl`
    fn item(i: u32) {
      let width = p.heads * p.columns;
      let row = i / width;
      let column = i % width;
      let line = column / p.columns * p.clips + row / p.frames;
      let at = (line * p.padded + row % p.frames) * p.columns + column % p.columns;
      ${unroll(total, (section) => `store((row * ${total} + ${section}) * width + column, ${sum(section)});`)}
    }`;
  const shader = { reads: numbered("x", sections.length, type), writes: { y: type }, sizes: headSizes(shape), code };
  return {
    name: "from heads",
    settings: { sections },
    stores: "dense",
    typed: { reads: [...sections.keys()], writes: ifVec4(type, 0) },
    shader: () => eachItem((clips * frames * heads * headWidth) / count, shader),
  };
}

// A row of scores belongs to one query. It has `padded` content scores, one per key, and twice as many position scores,
// from a distance of frames - 1 down. Key j's is at j + frames - 1 - query: Transformer-XL's relative shift.
const QUERY = wgsl`
  struct Query {
    row: u32,
    // A query that is padding sees no key.
    keys: u32,
    shift: u32,
  }

  fn queryAt(row: u32) -> Query {
    let frame = row % p.padded;
    let length = min(lengths[row / p.padded % p.clips], p.frames);
    return Query(row, select(0, length, frame < length), p.frames - 1 - frame);
  }`;

function scoreSizes(shape: HeadsShape): Pick<Shader, "sizes" | "scalars"> {
  const { clips, frames, padded, headWidth } = shape;
  return { sizes: { clips, frames, padded }, scalars: { scale: headWidth ** -0.5 } };
}

/** softmax((content + shifted position) / sqrt(head width)), over each clip's real keys. */
export function relativeSoftmaxForward(shape: HeadsShape): Kernel {
  const code = wgsl`
    ${QUERY}

    fn score(q: Query, key: u32) -> f32 {
      let start = q.row * p.padded;
      return (content[start + key] + position[2 * start + key + q.shift]) * p.scale;
    }

    fn row(r: u32, first: u32, inBounds: bool) {
      let q = queryAt(r);
      var maxScore = -3e38;
      for (var key = first; key < q.keys; key += THREADS_PER_ROW) {
        maxScore = max(maxScore, score(q, key));
      }
      maxScore = rowMax(vec2f(maxScore)).x;
      var sum = 0.0;
      for (var key = first; key < q.keys; key += THREADS_PER_ROW) {
        sum += exp(score(q, key) - maxScore);
      }
      sum = rowSum(vec2f(sum)).x;
      for (var key = 4 * first; inBounds && key < p.padded; key += 4 * THREADS_PER_ROW) {
        var values = vec4f();
        ${unroll(4, (n) => `if (key + ${n} < q.keys) { values[${n}] = exp(score(q, key + ${n}) - maxScore) / sum; }`)}
        store((r * p.padded + key) / 4, values);
      }
    }`;
  const reads = { content: "f32", position: "f32", lengths: "u32" };
  const shader = { ...scoreSizes(shape), reads, writes: { weights: "vec4f" }, code };
  return {
    name: "relative softmax",
    stores: "dense",
    typed: { writes: [0] },
    tuning: rowTuning,
    shader: (variant) => eachRow(shape.heads * shape.clips * shape.padded, variant, shader),
  };
}

/** A score's gradient is weight * (dy - sum(weights * dy)), scaled. It is written twice: by key, and by distance. */
export function relativeSoftmaxBackward(shape: HeadsShape): Kernel {
  const code = wgsl`
    ${QUERY}

    // Four scores' gradients. An index before the first key wraps around, so one comparison checks both ends.
    fn gradients(q: Query, key: u32, delta: f32) -> vec4f {
      let at = q.row * p.padded + key;
      var values = vec4f();
      ${unroll(4, (n) => `if (key + ${n} < q.keys) { values[${n}] = read_weights(at + ${n}) * (dy[at + ${n}] - delta); }`)}
      return values * p.scale;
    }

    fn row(r: u32, first: u32, inBounds: bool) {
      let q = queryAt(r);
      let start = r * p.padded;
      var delta = 0.0;
      for (var key = first; key < q.keys; key += THREADS_PER_ROW) {
        delta += read_weights(start + key) * dy[start + key];
      }
      delta = rowSum(vec2f(delta)).x;
      for (var key = 4 * first; inBounds && key < p.padded; key += 4 * THREADS_PER_ROW) {
        write_dContent((start + key) / 4, gradients(q, key, delta));
      }
      for (var place = 4 * first; inBounds && place < 2 * p.padded; place += 4 * THREADS_PER_ROW) {
        write_dPosition((2 * start + place) / 4, gradients(q, place - q.shift, delta));
      }
    }`;
  const reads = { weights: "f32", dy: "f32", lengths: "u32" };
  const shader = { ...scoreSizes(shape), reads, writes: { dContent: "vec4f", dPosition: "vec4f" }, code };
  return {
    name: "relative softmax backward",
    typed: { reads: [0], writes: [0, 1] },
    tuning: rowTuning,
    shader: (variant) => eachRow(shape.heads * shape.clips * shape.padded, variant, shader),
  };
}
