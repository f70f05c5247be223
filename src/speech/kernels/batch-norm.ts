// Batch norm. Each channel is normalised over the real frames of all clips, leaving out padding:
//   rstd = 1 / sqrt(variance + epsilon),   normed = (x - mean) * rstd,   y = normed * gain + bias.
// A *row* is one frame of one clip. Sums over rows are split into parts, so that many threads share the work.
// The *moments* are [2, channels]: mean and variance. A batch's own have a third row, 1 / the number of real frames.

import type { Kernel, Shader } from "../../gpu/kernel.ts";
import { ceilDiv, eachItem, floatsPerLoad, wgsl } from "../../kernels/wgsl/template.ts";

export interface BatchNormShape {
  readonly clips: number;
  readonly frames: number;
  readonly channels: number;
}

/** One thread merges a channel's parts, so there are at most 256. */
function rowsPerPart({ clips, frames }: BatchNormShape): number {
  return Math.max(16, ceilDiv(clips * frames, 256));
}

export function batchParts(shape: BatchNormShape): number {
  return ceilDiv(shape.clips * shape.frames, rowsPerPart(shape));
}

const IS_REAL = wgsl`
  fn isReal(row: u32) -> bool {
    return row % p.frames < lengths[row / p.frames];
  }`;

const NORMED = wgsl`
  fn rstdOf(column: u32) -> Floats {
    return 1 / sqrt(moments[p.columns + column] + 1e-5);
  }

  fn normed(at: u32, column: u32) -> Floats {
    return (x[at] - moments[column]) * rstdOf(column);
  }`;

/** Runs `body` for each real row of part `i / p.columns`, with `at` as the index of the thread's column in that row. */
function eachRealRow(body: string): string {
  return wgsl`
    for (var row = i / p.columns * p.rowsPerPart; row < min((i / p.columns + 1) * p.rowsPerPart, p.rows); row++) {
      if (isReal(row)) {
        let at = row * p.columns + column;
        ${body}
      }
    }`;
}

/** One thread per column of each of `lines` rows or parts. All tensors but `lengths` hold floats. */
function eachColumn(shape: BatchNormShape, lines: number, reads: string[], writes: string[], code: string): Shader {
  const { clips, frames, channels } = shape;
  const { count, alias } = floatsPerLoad(channels);
  const declare = (names: string[]): Record<string, string> =>
    Object.fromEntries(names.map((name) => [name, name === "lengths" ? "u32" : "Floats"]));
  const columns = channels / count;
  return eachItem(lines * columns, {
    reads: declare(reads),
    writes: declare(writes),
    sizes: { columns, frames, rows: clips * frames, rowsPerPart: rowsPerPart(shape), parts: batchParts(shape) },
    code: `${alias}\n${code}`,
  });
}

/** [parts, 3, channels]: each part's count of real rows, their mean, and their sum of squared deviations. */
export function batchPartsKernel(shape: BatchNormShape): Kernel {
  // Welford's update, since E[x^2] - E[x]^2 loses its digits when the mean is large.
  const update = wgsl`
    let delta = x[at] - mean;
    count += 1;
    mean += delta / count;
    squares += delta * delta * ((count - 1) / count);`;
  const code = wgsl`
    ${IS_REAL}

    fn item(i: u32) {
      let column = i % p.columns;
      var count = 0.0;
      var mean = Floats();
      var squares = Floats();
      ${eachRealRow(update)}
      let start = i / p.columns * 3 * p.columns + column;
      parts[start] = Floats(count);
      parts[start + p.columns] = mean;
      parts[start + 2 * p.columns] = squares;
    }`;
  return {
    name: "batch norm parts",
    shader: () => eachColumn(shape, batchParts(shape), ["x", "lengths"], ["parts"], code),
  };
}

/** Merges the parts (Chan's parallel algorithm) into the moments, and the statistics, whose variance is unbiased. */
export function batchMomentsKernel(shape: BatchNormShape): Kernel {
  const code = wgsl`
    fn item(i: u32) {
      var count = Floats();
      var mean = Floats();
      var squares = Floats();
      for (var part = 0u; part < p.parts; part++) {
        let start = part * 3 * p.columns + i;
        let share = parts[start] / max(count + parts[start], Floats(1));
        let delta = parts[start + p.columns] - mean;
        mean += delta * share;
        squares += parts[start + 2 * p.columns] + count * share * delta * delta;
        count += parts[start];
      }
      moments[i] = mean;
      moments[p.columns + i] = squares / max(count, Floats(1));
      moments[2 * p.columns + i] = 1 / max(count, Floats(1));
      statistics[i] = mean;
      statistics[p.columns + i] = squares / max(count - 1, Floats(1));
    }`;
  return { name: "batch norm moments", shader: () => eachColumn(shape, 1, ["parts"], ["moments", "statistics"], code) };
}

export function batchNormForward(shape: BatchNormShape): Kernel {
  const code = wgsl`
    ${IS_REAL}
    ${NORMED}

    fn item(i: u32) {
      let column = i % p.columns;
      store(i, select(Floats(), normed(i, column) * gain[column] + bias[column], isReal(i / p.columns)));
    }`;
  const reads = ["x", "lengths", "moments", "gain", "bias"];
  return {
    name: "batch norm",
    stores: "dense",
    shader: () => eachColumn(shape, shape.clips * shape.frames, reads, ["y"], code),
  };
}

/** The gradients of the gain and the bias are the sums of dy * normed and of dy. Each comes as [parts, channels]. */
export function batchNormGainBackward(shape: BatchNormShape): Kernel {
  const code = wgsl`
    ${IS_REAL}
    ${NORMED}

    fn item(i: u32) {
      let column = i % p.columns;
      var gainSum = Floats();
      var biasSum = Floats();
      ${eachRealRow("gainSum += dy[at] * normed(at, column);\nbiasSum += dy[at];")}
      dGain[i] = gainSum;
      dBias[i] = biasSum;
    }`;
  const reads = ["x", "lengths", "moments", "dy"];
  return {
    name: "batch norm gain backward",
    shader: () => eachColumn(shape, batchParts(shape), reads, ["dGain", "dBias"], code),
  };
}

/**
 * dx = (dy - mean(dy) - normed * mean(dy * normed)) * gain * rstd. The two means come from the gradients of the bias
 * and the gain. They apply only in training mode, where the moments are the batch's `own` and so depend on x.
 */
export function batchNormBackward(shape: BatchNormShape, own: boolean): Kernel {
  const code = wgsl`
    ${IS_REAL}
    ${NORMED}

    fn item(i: u32) {
      let column = i % p.columns;
      var g = dy[i];
      #if ${own}
        g -= (dBias[column] + normed(i, column) * dGain[column]) * moments[2 * p.columns + column];
      #endif
      store(i, select(Floats(), g * gain[column] * rstdOf(column), isReal(i / p.columns)));
    }`;
  const reads = ["x", "lengths", "moments", "dy", "gain", ...(own ? ["dGain", "dBias"] : [])];
  return {
    name: "batch norm backward",
    stores: "dense",
    shader: () => eachColumn(shape, shape.clips * shape.frames, reads, ["dx"], code),
  };
}
