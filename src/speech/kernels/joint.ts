// A transducer's joint network, head(relu(encoded + predicted)), except for the head's matmul. It has a row for each
// cell of the lattice (`tdt.ts`), which is far too many to store. So these kernels work on a *chunk* of consecutive
// cells, which may begin and end anywhere in a clip, and write their part of a result for the whole batch.

import type { Kernel } from "../../gpu/kernel.ts";
import type { Around } from "../../kernels/axis.ts";
import { MATH } from "../../kernels/wgsl/math.ts";
import { eachRow, rowTuning } from "../../kernels/wgsl/rows.ts";
import { ceilDiv, eachItem, floatsPerLoad, ifVec4, unroll, wgsl } from "../../kernels/wgsl/template.ts";
import { NORMALIZER } from "./lattice.ts";
import { recordLayout, type TdtShape } from "./tdt.ts";

export interface JointChunk extends TdtShape {
  readonly firstCell: number;
  readonly cells: number;
  readonly width: number;
  /** A cell's logits are those of `tokens`, of which the blank is the last, then the durations', then padding. */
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

/** relu(encoded + predicted), [cells, width]. Padding cells are zero, whatever their inputs hold. */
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
      var sum = Floats();
      if (row % p.frames < frameCounts[clip] && u <= labelCounts[clip]) {
        sum = encoded[row * p.columns + column] + predicted[(clip * p.positions + u) * p.columns + column];
      }
      write_hidden(i, select(sum, Floats(), sum < Floats()));
    }`;
  const shader = {
    reads: { encoded: "Floats", predicted: "Floats", frameCounts: "u32", labelCounts: "u32" },
    writes: { hidden: type },
    sizes: { firstCell, frames, positions, columns: width / count },
    code,
  };
  return {
    name: "joint",
    indices: { input: 2, below: frames + 1 },
    typed: { writes: ifVec4(type, 0) },
    shader: () => eachItem((cells * width) / count, shader),
  };
}

/** Reduces each cell's logits to its record. Tokens and durations have separate softmaxes. */
export function jointRecords(chunk: JointChunk): Kernel {
  const { firstCell, cells, frames, positions, tokens, outputs } = chunk;
  const code = wgsl`
    ${MATH}
    ${NORMALIZER}
    ${NEXT_LABEL}
    ${recordLayout(chunk)}

    fn row(r: u32, first: u32, inBounds: bool) {
      let start = r * p.outputs;
      let ofTokens = normalizer(start, p.tokens, first);
      let ofDurations = normalizer(start + p.tokens, DURATIONS, first);
      if (!inBounds || first != 0) {
        return;
      }
      let at = (p.firstCell + r) * RECORD;
      records[at + BLANK] = logits[start + p.tokens - 1] - ofTokens.x - ofTokens.y;
      records[at + LABEL] = logits[start + nextLabel(p.firstCell + r)] - ofTokens.x - ofTokens.y;
      records[at + MAX_LOGIT] = ofTokens.x;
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

/** A token logit's gradient is its softmax times the cell's total flow, minus the flow that leaves with that token. */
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
      var gradients = (blank + label) * exp(min(logits[i] - flows[at + MAX_LOGIT], vec4f()) - flows[at + LOG_SUM]);
      gradients -= blank * vec4f(ids == vec4u(p.tokens - 1)) + label * vec4f(ids == vec4u(nextLabel(cell)));
      if (ids.w >= p.tokens) {
        // A token's id wraps around here, so one comparison finds the durations.
        let choices = ids - p.tokens;
        let places = at + DURATION + min(choices, vec4u(DURATIONS - 1));
        let ofDurations = vec4f(${unroll(4, (c) => `flows[places[${c}]],`)});
        gradients = select(select(vec4f(), ofDurations, choices < vec4u(DURATIONS)), gradients, ids < vec4u(p.tokens));
      }
      write_dLogits(i, gradients);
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
 * Backpropagates dHidden through the ReLU, and sums over the axis along which an input was broadcast. The chunk in
 * which a block of [length, inner] cells begins initializes its sums, and later chunks add to them.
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
      var sum = Floats();
      if (blockStart < p.firstCell) {
        sum = dx[line * p.columns + column];
        cell += (p.firstCell + p.inner - 1 - cell) / p.inner * p.inner;
      }
      for (; cell < end; cell += p.inner) {
        let at = (cell - p.firstCell) * p.columns + column;
        sum += select(Floats(), read_dHidden(at), read_hidden(at) > Floats());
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
