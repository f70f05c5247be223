// What relative attention needs around its matrix products: heads moved to the front and back again, and the softmax.
//
// With heads first, [heads, clips, padded frames, head width], one product scores a head's queries of all clips against
// its one table of positions. Frames are padded to a multiple of four, so that the products always load four numbers
// at a time, and a new length needs no new shader.

import type { Kernel } from "../../gpu/kernel.ts";
import { eachRow, rowTuning } from "../../kernels/wgsl/rows.ts";
import { eachItem, floatsPerLoad, ifWide, unroll, wgsl } from "../../kernels/wgsl/template.ts";

export interface HeadsShape {
  readonly clips: number;
  readonly frames: number;
  readonly padded: number;
  readonly heads: number;
  readonly headWidth: number;
}

/**
 * A row may hold several *sections* side by side, as Q, K and V. This names the section for each tensor that has its
 * heads first. Two may come from one.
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
      ${unroll(sections.length, (n) => `write_y${n}(i, select(F(), ${value(n)}, real));`)}
    }`;
  const reads = { x: type, ...numbered("offset", biases, type), ...(masked && { lengths: "u32" }) };
  const shader = { reads, writes: numbered("y", sections.length, type), sizes: headSizes(shape), code };
  return {
    name: "to heads",
    settings: { sections },
    typed: { reads: [0], writes: ifWide(type, ...sections.keys()) },
    shader: () => eachItem((heads * clips * padded * headWidth) / count, shader),
  };
}

/** The way back. Inputs of one section are added. */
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
    typed: { reads: [...sections.keys()], writes: ifWide(type, 0) },
    shader: () => eachItem((clips * frames * heads * headWidth) / count, shader),
  };
}

// A row of scores belongs to one query. It has `padded` scores by content, one for each key, and twice as many by
// position, from a distance of frames - 1 down. So key j finds its distance at j + frames - 1 - query.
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

function scoreSizes({
  clips,
  frames,
  padded,
  headWidth,
}: HeadsShape): Record<"sizes" | "scalars", Record<string, number>> {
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

    fn row(r: u32, first: u32, live: bool) {
      let q = queryAt(r);
      var most = -3e38;
      for (var key = first; key < q.keys; key += TEAM) {
        most = max(most, score(q, key));
      }
      most = teamMax(vec2f(most)).x;
      var sum = 0.0;
      for (var key = first; key < q.keys; key += TEAM) {
        sum += exp(score(q, key) - most);
      }
      sum = teamSum(vec2f(sum)).x;
      for (var key = 4 * first; live && key < p.padded; key += 4 * TEAM) {
        var four = vec4f();
        ${unroll(4, (n) => `if (key + ${n} < q.keys) { four[${n}] = exp(score(q, key + ${n}) - most) / sum; }`)}
        store((r * p.padded + key) / 4, four);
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

    // Of four keys. One that is before the first has wrapped around, so one comparison checks both ends.
    fn gradients(q: Query, key: u32, along: f32) -> vec4f {
      let at = q.row * p.padded + key;
      var four = vec4f();
      ${unroll(4, (n) => `if (key + ${n} < q.keys) { four[${n}] = read_weights(at + ${n}) * (dy[at + ${n}] - along); }`)}
      return four * p.scale;
    }

    fn row(r: u32, first: u32, live: bool) {
      let q = queryAt(r);
      let start = r * p.padded;
      var along = 0.0;
      for (var key = first; key < q.keys; key += TEAM) {
        along += read_weights(start + key) * dy[start + key];
      }
      along = teamSum(vec2f(along)).x;
      for (var key = 4 * first; live && key < p.padded; key += 4 * TEAM) {
        write_dContent((start + key) / 4, gradients(q, key, along));
      }
      for (var place = 4 * first; live && place < 2 * p.padded; place += 4 * TEAM) {
        write_dPosition((2 * start + place) / 4, gradients(q, place - q.shift, along));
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
