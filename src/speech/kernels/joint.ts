// A transducer's joint network, head(relu(heard + predicted)), but for the head's matmul. It has a row for each cell of
// the lattice (`tdt.ts`), which is far too many to hold. So these kernels see a *chunk* of consecutive cells, which may
// begin and end anywhere in a clip, and write their part of a result that serves the whole batch.

import type { Kernel } from "../../gpu/kernel.ts";
import type { Around } from "../../kernels/axis.ts";
import { MATH } from "../../kernels/wgsl/math.ts";
import { eachRow, rowTuning } from "../../kernels/wgsl/rows.ts";
import { ceilDiv, eachItem, floatsPerLoad, ifWide, unroll, wgsl } from "../../kernels/wgsl/template.ts";
import { NORMALIZER } from "./lattice.ts";
import { recordLayout, type TdtShape } from "./tdt.ts";

export interface JointChunk extends TdtShape {
  readonly firstCell: number;
  readonly cells: number;
  readonly width: number;
  /** A cell's logits are those of `tokens`, of which the blank is the last, then the durations', then spare ones. */
  readonly tokens: number;
  /** A multiple of four. */
  readonly outputs: number;
}

const NEXT_LABEL = wgsl`
  // No path takes a label from the last position, so any id serves there.
  fn nextLabel(cell: u32) -> u32 {
    let labels = p.positions - 1;
    return targets[cell / p.positions / p.frames * labels + min(cell % p.positions, labels - 1)];
  }`;

/** relu(heard + predicted), [cells, width]. It is zero in padding, whatever that holds. */
export function jointHidden({ firstCell, cells, frames, positions, width }: JointChunk): Kernel {
  const { count, type, alias } = floatsPerLoad(width);
  const code = wgsl`
    ${alias}

    fn item(i: u32) {
      let cell = p.firstCell + i / p.columns;
      let column = i % p.columns;
      let row = cell / p.positions;
      let clip = row / p.frames;
      let u = cell % p.positions;
      var sum = F();
      if (row % p.frames < frameCounts[clip] && u <= labelCounts[clip]) {
        sum = heard[row * p.columns + column] + predicted[(clip * p.positions + u) * p.columns + column];
      }
      write_hidden(i, select(sum, F(), sum < F()));
    }`;
  const shader = {
    reads: { heard: "F", predicted: "F", frameCounts: "u32", labelCounts: "u32" },
    writes: { hidden: type },
    sizes: { firstCell, frames, positions, columns: width / count },
    code,
  };
  return {
    name: "joint",
    indices: { input: 2, below: frames + 1 },
    typed: { writes: ifWide(type, 0) },
    shader: () => eachItem((cells * width) / count, shader),
  };
}

/** Boils each cell's logits down to its record. Tokens and durations have a softmax each. */
export function jointRecords(chunk: JointChunk): Kernel {
  const { firstCell, cells, frames, positions, tokens, outputs } = chunk;
  const code = wgsl`
    ${MATH}
    ${NORMALIZER}
    ${NEXT_LABEL}
    ${recordLayout(chunk)}

    fn row(r: u32, first: u32, live: bool) {
      let start = r * p.outputs;
      let ofTokens = normalizer(start, p.tokens, first);
      let ofDurations = normalizer(start + p.tokens, DURATIONS, first);
      if (!live || first != 0) {
        return;
      }
      let at = (p.firstCell + r) * RECORD;
      records[at + BLANK] = logits[start + p.tokens - 1] - ofTokens.x - ofTokens.y;
      records[at + LABEL] = logits[start + nextLabel(p.firstCell + r)] - ofTokens.x - ofTokens.y;
      records[at + HIGH] = ofTokens.x;
      records[at + LOG_SUM] = ofTokens.y;
      for (var choice = 0u; choice < DURATIONS; choice++) {
        records[at + DURATION + choice] = logits[start + p.tokens + choice] - ofDurations.x - ofDurations.y;
      }
    }`;
  const shader = {
    reads: { logits: "f32", targets: "u32" },
    writes: { records: "f32" },
    sizes: { firstCell, frames, positions, tokens, outputs },
    code,
  };
  return {
    name: "joint softmax",
    indices: { input: 1, below: tokens - 1 },
    tuning: rowTuning,
    shader: (variant) => eachRow(cells, variant, shader),
  };
}

/** A token's logit gets its softmax times all that flows through the cell, less what leaves with that token. */
export function jointRecordsBackward(chunk: JointChunk): Kernel {
  const { firstCell, cells, frames, positions, tokens, outputs } = chunk;
  const code = wgsl`
    ${NEXT_LABEL}
    ${recordLayout(chunk)}

    fn item(i: u32) {
      let cell = p.firstCell + i / p.columns;
      let ids = i % p.columns * 4 + vec4u(0, 1, 2, 3);
      let at = cell * RECORD;
      let blank = flows[at + BLANK];
      let label = flows[at + LABEL];
      var slopes = (blank + label) * exp(min(logits[i] - flows[at + HIGH], vec4f()) - flows[at + LOG_SUM]);
      slopes -= blank * vec4f(ids == vec4u(p.tokens - 1)) + label * vec4f(ids == vec4u(nextLabel(cell)));
      if (ids.w >= p.tokens) {
        // A token's id wraps around here, so one comparison finds the durations.
        let choices = ids - p.tokens;
        let places = at + DURATION + min(choices, vec4u(DURATIONS - 1));
        let ofDurations = vec4f(${unroll(4, (c) => `flows[places[${c}]],`)});
        slopes = select(select(vec4f(), ofDurations, choices < vec4u(DURATIONS)), slopes, ids < vec4u(p.tokens));
      }
      write_dLogits(i, slopes);
    }`;
  const shader = {
    reads: { logits: "vec4f", targets: "u32", flows: "f32" },
    writes: { dLogits: "vec4f" },
    sizes: { firstCell, frames, positions, tokens, columns: outputs / 4 },
    code,
  };
  return {
    name: "joint softmax backward",
    typed: { writes: [0] },
    shader: () => eachItem((cells * outputs) / 4, shader),
  };
}

/**
 * Takes dHidden back through the relu, and sums it over the axis of cells along which an input was repeated. The chunk
 * in which a block of [length, inner] cells begins starts its sums, and later chunks add to them.
 */
export function jointHiddenBackward({ firstCell, cells, width }: JointChunk, axis: Omit<Around, "outer">): Kernel {
  const { length, inner } = axis;
  const { count, type, alias } = floatsPerLoad(width);
  const firstBlock = Math.floor(firstCell / (length * inner));
  const blocks = ceilDiv(firstCell + cells, length * inner) - firstBlock;
  const code = wgsl`
    ${alias}

    fn item(i: u32) {
      let column = i % p.columns;
      let line = p.firstBlock * p.inner + i / p.columns;
      let blockStart = line / p.inner * p.length * p.inner;
      let end = min(blockStart + p.length * p.inner, p.firstCell + p.cells);
      var cell = blockStart + line % p.inner;
      var sum = F();
      if (blockStart < p.firstCell) {
        sum = dx[line * p.columns + column];
        cell += (p.firstCell + p.inner - 1 - cell) / p.inner * p.inner;
      }
      for (; cell < end; cell += p.inner) {
        let at = (cell - p.firstCell) * p.columns + column;
        sum += select(F(), read_dHidden(at), read_hidden(at) > F());
      }
      dx[line * p.columns + column] = sum;
    }`;
  const shader = {
    reads: { hidden: type, dHidden: type },
    writes: { dx: type },
    sizes: { firstCell, cells, firstBlock, length, inner, columns: width / count },
    code,
  };
  return {
    name: "joint backward",
    typed: { reads: [0, 1] },
    shader: () => eachItem((blocks * inner * width) / count, shader),
  };
}
