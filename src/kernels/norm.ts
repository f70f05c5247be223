// RMSNorm and LayerNorm, which differ only in whether the row's mean is taken off first:
//   normed = (x - mean) / sqrt(mean((x - mean)^2) + epsilon),   y = normed * gain.
// Forward saves nothing. Backward reads x anyway, so it works the statistics out again.
// `x` is always f32: in some models it passes 65,504, where f16 ends.

import type { Kernel } from "../gpu/kernel.ts";
import { eachRow, rowTuning } from "./wgsl/rows.ts";
import { ceilDiv, eachItem, floatsPerLoad, ifWide, wgsl } from "./wgsl/template.ts";

export interface NormShape {
  readonly rows: number;
  readonly width: number;
  readonly epsilon: number;
  /** True for LayerNorm. */
  readonly centre: boolean;
}

function statistics({ width, centre }: NormShape): string {
  const { count, alias } = floatsPerLoad(width);
  return wgsl`
    ${alias}

    // The mean over a row, of two quantities at once.
    fn rowMean(a: F, b: F) -> vec2f {
      return teamSum(vec2f(${count > 1 ? "dot(a, F(1)), dot(b, F(1))" : "a, b"})) / f32(p.columns * ${count});
    }

    // (mean, 1 / deviation). Two passes, since E[x^2] - E[x]^2 loses its digits when the mean is large.
    fn statisticsOf(start: u32, first: u32) -> vec2f {
      var mean = 0.0;
      #if ${centre}
        var sum = F();
        for (var c = first; c < p.columns; c += TEAM) {
          sum += x[start + c];
        }
        mean = rowMean(sum, F()).x;
      #endif
      var squares = F();
      for (var c = first; c < p.columns; c += TEAM) {
        let centred = x[start + c] - mean;
        squares += centred * centred;
      }
      return vec2f(mean, 1 / sqrt(rowMean(squares, F()).x + p.epsilon));
    }`;
}

function common({ width, epsilon }: NormShape): { sizes: { columns: number }; scalars: { epsilon: number } } {
  return { sizes: { columns: width / floatsPerLoad(width).count }, scalars: { epsilon } };
}

export function normForward(shape: NormShape): Kernel {
  const code = wgsl`
    ${statistics(shape)}

    fn row(r: u32, first: u32, live: bool) {
      let start = r * p.columns;
      let s = statisticsOf(start, first);
      for (var c = first; live && c < p.columns; c += TEAM) {
        store(start + c, (x[start + c] - s.x) * s.y * gain[c]);
      }
    }`;
  const { type } = floatsPerLoad(shape.width);
  const shader = { ...common(shape), reads: { x: "F", gain: "F" }, writes: { y: type }, code };
  return {
    name: shape.centre ? "layerNorm" : "rmsNorm",
    settings: { epsilon: shape.epsilon },
    typed: { writes: ifWide(type, 0) },
    stores: "dense",
    tuning: rowTuning,
    shader: (variant) => eachRow(shape.rows, variant, shader),
  };
}

/** With g = dy * gain: dx = (g - mean(g) - normed * mean(g * normed)) / deviation. It also writes the statistics. */
export function normBackward(shape: NormShape): Kernel {
  const code = wgsl`
    ${statistics(shape)}

    fn row(r: u32, first: u32, live: bool) {
      let start = r * p.columns;
      let s = statisticsOf(start, first);
      var alongOnes = F();
      var alongNormed = F();
      for (var c = first; c < p.columns; c += TEAM) {
        let g = read_dy(start + c) * gain[c];
        alongOnes += ${shape.centre ? "g" : "F()"};
        alongNormed += g * (x[start + c] - s.x) * s.y;
      }
      let along = rowMean(alongOnes, alongNormed);
      for (var c = first; live && c < p.columns; c += TEAM) {
        let normed = (x[start + c] - s.x) * s.y;
        store(start + c, (read_dy(start + c) * gain[c] - along.x - normed * along.y) * s.y);
      }
      if (live && first == 0) {
        statistics[r] = s;
      }
    }`;
  const { type } = floatsPerLoad(shape.width);
  const shader = {
    ...common(shape),
    reads: { x: "F", gain: "F", dy: type },
    writes: { dx: type, statistics: "vec2f" },
    code,
  };
  return {
    name: "norm backward",
    typed: { reads: [2], writes: ifWide(type, 0) },
    stores: "dense",
    tuning: rowTuning,
    shader: (variant) => eachRow(shape.rows, variant, shader),
  };
}

const ROWS_PER_PART = 32;

export function gainParts(rows: number): number {
  return ceilDiv(rows, ROWS_PER_PART);
}

/** The gain's gradient is dy * normed, summed over all rows. This gives it in parts: [gainParts(rows), width]. */
export function normGainBackward(shape: NormShape): Kernel {
  const { columns } = common(shape).sizes;
  const code = wgsl`
    ${floatsPerLoad(shape.width).alias}

    fn item(i: u32) {
      let firstRow = i / p.columns * ${ROWS_PER_PART};
      var sum = F();
      for (var r = firstRow; r < min(firstRow + ${ROWS_PER_PART}, p.rows); r++) {
        let at = r * p.columns + i % p.columns;
        let s = statistics[r];
        sum += read_dy(at) * (x[at] - s.x) * s.y;
      }
      store(i, sum);
    }`;
  const reads = { x: "F", dy: floatsPerLoad(shape.width).type, statistics: "vec2f" };
  const shader = { reads, writes: { parts: "F" }, sizes: { columns, rows: shape.rows }, code };
  return {
    name: "norm gain backward",
    typed: { reads: [1] },
    stores: "dense",
    shader: () => eachItem(gainParts(shape.rows) * columns, shader),
  };
}
