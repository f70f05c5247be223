// RMSNorm and LayerNorm, which differ only in that RMSNorm takes the mean to be 0:
//   rstd = 1 / sqrt(mean((x - mean)^2) + epsilon),   normed = (x - mean) * rstd,   y = normed * gain.
// Forward saves nothing. Backward has to read x anyway, so it recomputes the mean and rstd.
// `x` is always f32: in some models it exceeds 65,504, the largest f16.

import type { Kernel } from "../gpu/kernel.ts";
import { eachRow, rowTuning } from "./wgsl/rows.ts";
import { ceilDiv, eachItem, floatsPerLoad, ifVec4, wgsl } from "./wgsl/template.ts";

export interface NormShape {
  readonly rows: number;
  readonly width: number;
  readonly epsilon: number;
  /** True for LayerNorm. */
  readonly centre: boolean;
}

function statistics({ width, centre }: NormShape): string {
  const { count, alias, sumOf } = floatsPerLoad(width);
  return wgsl`
    ${alias}

    // The mean over a row, of two quantities at once.
    fn rowMean(a: Floats, b: Floats) -> vec2f {
      return rowSum(vec2f(${sumOf("a")}, ${sumOf("b")})) / f32(p.columns * ${count});
    }

    // (mean, rstd). Two passes, since E[x^2] - E[x]^2 loses its digits when the mean is large.
    fn statisticsOf(start: u32, first: u32) -> vec2f {
      var mean = 0.0;
      #if ${centre}
        var sum = Floats();
        for (var c = first; c < p.columns; c += THREADS_PER_ROW) {
          sum += x[start + c];
        }
        mean = rowMean(sum, Floats()).x;
      #endif
      var squares = Floats();
      for (var c = first; c < p.columns; c += THREADS_PER_ROW) {
        let centred = x[start + c] - mean;
        squares += centred * centred;
      }
      return vec2f(mean, 1 / sqrt(rowMean(squares, Floats()).x + p.epsilon));
    }`;
}

function parametersOf({ width, epsilon }: NormShape): { sizes: { columns: number }; scalars: { epsilon: number } } {
  return { sizes: { columns: width / floatsPerLoad(width).count }, scalars: { epsilon } };
}

export function normForward(shape: NormShape): Kernel {
  const code = wgsl`
    ${statistics(shape)}

    fn row(r: u32, first: u32, inBounds: bool) {
      let start = r * p.columns;
      let stats = statisticsOf(start, first);
      let mean = stats.x;
      let rstd = stats.y;
      for (var c = first; inBounds && c < p.columns; c += THREADS_PER_ROW) {
        store(start + c, (x[start + c] - mean) * rstd * gain[c]);
      }
    }`;
  const { type } = floatsPerLoad(shape.width);
  const shader = { ...parametersOf(shape), reads: { x: "Floats", gain: "Floats" }, writes: { y: type }, code };
  return {
    name: shape.centre ? "layerNorm" : "rmsNorm",
    settings: { epsilon: shape.epsilon },
    typed: { writes: ifVec4(type, 0) },
    stores: "dense",
    tuning: rowTuning,
    shader: (variant) => eachRow(shape.rows, variant, shader),
  };
}

/** dx = (dNormed - mean(dNormed) - normed * mean(dNormed * normed)) * rstd. It also writes each row's (mean, rstd). */
export function normBackward(shape: NormShape): Kernel {
  const code = wgsl`
    ${statistics(shape)}

    fn row(r: u32, first: u32, inBounds: bool) {
      let start = r * p.columns;
      let stats = statisticsOf(start, first);
      let mean = stats.x;
      let rstd = stats.y;
      var sumDNormed = Floats();
      var sumDNormedTimesNormed = Floats();
      for (var c = first; c < p.columns; c += THREADS_PER_ROW) {
        let dNormed = read_dy(start + c) * gain[c];
        sumDNormed += ${shape.centre ? "dNormed" : "Floats()"};
        sumDNormedTimesNormed += dNormed * (x[start + c] - mean) * rstd;
      }
      let means = rowMean(sumDNormed, sumDNormedTimesNormed);
      let meanDNormed = means.x;
      let projection = means.y;
      for (var c = first; inBounds && c < p.columns; c += THREADS_PER_ROW) {
        let normed = (x[start + c] - mean) * rstd;
        let dNormed = read_dy(start + c) * gain[c];
        store(start + c, (dNormed - meanDNormed - normed * projection) * rstd);
      }
      if (inBounds && first == 0) {
        statistics[r] = stats;
      }
    }`;
  const { type } = floatsPerLoad(shape.width);
  const shader = {
    ...parametersOf(shape),
    reads: { x: "Floats", gain: "Floats", dy: type },
    writes: { dx: type, statistics: "vec2f" },
    code,
  };
  return {
    name: "norm backward",
    typed: { reads: [2], writes: ifVec4(type, 0) },
    stores: "dense",
    tuning: rowTuning,
    shader: (variant) => eachRow(shape.rows, variant, shader),
  };
}

const ROWS_PER_PART = 32;

export function gainParts(rows: number): number {
  return ceilDiv(rows, ROWS_PER_PART);
}

/** The gain's gradient is dy * normed, summed over all rows. This gives partial sums: [gainParts(rows), width]. */
export function normGainBackward(shape: NormShape): Kernel {
  const { columns } = parametersOf(shape).sizes;
  const code = wgsl`
    ${floatsPerLoad(shape.width).alias}

    fn item(i: u32) {
      let firstRow = i / p.columns * ${ROWS_PER_PART};
      var sum = Floats();
      for (var r = firstRow; r < min(firstRow + ${ROWS_PER_PART}, p.rows); r++) {
        let at = r * p.columns + i % p.columns;
        let stats = statistics[r];
        let mean = stats.x;
        let rstd = stats.y;
        sum += read_dy(at) * (x[at] - mean) * rstd;
      }
      store(i, sum);
    }`;
  const reads = { x: "Floats", dy: floatsPerLoad(shape.width).type, statistics: "vec2f" };
  const shader = { reads, writes: { parts: "Floats" }, sizes: { columns, rows: shape.rows }, code };
  return {
    name: "norm gain backward",
    typed: { reads: [1] },
    stores: "dense",
    shader: () => eachItem(gainParts(shape.rows) * columns, shader),
  };
}
