// One step of an LSTM, but for the matmul that feeds the last hidden state back. A lane owns one unit of one clip. Each
// step writes its part of the tensors that span all steps, and the state that the next step reads on its own.

import type { Kernel } from "../../gpu/kernel.ts";
import { MATH } from "../../kernels/wgsl/math.ts";
import { eachItem, wgsl } from "../../kernels/wgsl/template.ts";

export type LstmShape = { readonly clips: number; readonly steps: number; readonly width: number };

/** Numbers that a unit keeps from each step for backward: its four gates, and its cell before and after. */
export const TAPE_WIDTH = 6;

const UNIT = wgsl`
  ${MATH}

  // The gates are in PyTorch's order: input, forget, candidate, output.
  struct Tape { admit: f32, keep: f32, candidate: f32, show: f32, before: f32, after: f32 }

  // A unit's row in a tensor of [clips, steps, ...].
  fn rowOf(i: u32) -> u32 {
    return i / p.width * p.steps + p.step;
  }

  fn gatePlaces(row: u32, unit: u32) -> vec4u {
    return (4 * row + vec4u(0, 1, 2, 3)) * p.width + unit;
  }`;

export function lstmForward({ clips, steps, width }: LstmShape, step: number): Kernel {
  const code = wgsl`
    ${UNIT}

    fn gate(at: u32, own: u32) -> f32 {
      return gates[at] + fedBack[own];
    }

    fn item(i: u32) {
      let unit = i % p.width;
      let at = gatePlaces(rowOf(i), unit);
      let own = gatePlaces(i / p.width, unit);
      let x = vec4f(gate(at.x, own.x), gate(at.y, own.y), gate(at.z, own.z), gate(at.w, own.w));
      var now = Tape(sigmoid(x.x), sigmoid(x.y), safeTanh(x.z), sigmoid(x.w), cellBefore[i], 0);
      now.after = now.keep * now.before + now.admit * now.candidate;
      let y = keepNaN(x.x + x.y + x.z + x.w, now.show * safeTanh(now.after));
      hidden[i] = y;
      cell[i] = now.after;
      outputs[rowOf(i) * p.width + unit] = y;
      tape[rowOf(i) * p.width + unit] = now;
    }`;
  const shader = {
    reads: { gates: "f32", fedBack: "f32", cellBefore: "f32" },
    writes: { hidden: "f32", cell: "f32", outputs: "f32", tape: "Tape" },
    sizes: { steps, width, step },
    code,
  };
  return { name: "lstm", shader: () => eachItem(clips * width, shader) };
}

/** The gates' gradient is written twice: into that of all steps, and alone, for the matmul that takes it a step back. */
export function lstmBackward({ clips, steps, width }: LstmShape, step: number): Kernel {
  const code = wgsl`
    ${UNIT}

    fn item(i: u32) {
      let unit = i % p.width;
      let now = tape[rowOf(i) * p.width + unit];
      let dOutput = dy[rowOf(i) * p.width + unit] + dHidden[i];
      let squashed = safeTanh(now.after);
      let dAfter = dCell[i] + dOutput * now.show * (1 - squashed * squashed);
      dCellBefore[i] = dAfter * now.keep;
      let slopes = vec4f(
        dAfter * now.candidate * now.admit * (1 - now.admit),
        dAfter * now.before * now.keep * (1 - now.keep),
        dAfter * now.admit * (1 - now.candidate * now.candidate),
        dOutput * squashed * now.show * (1 - now.show),
      );
      let at = gatePlaces(rowOf(i), unit);
      let own = gatePlaces(i / p.width, unit);
      for (var gate = 0; gate < 4; gate++) {
        dGates[at[gate]] = slopes[gate];
        dFedBack[own[gate]] = slopes[gate];
      }
    }`;
  const shader = {
    reads: { tape: "Tape", dy: "f32", dHidden: "f32", dCell: "f32" },
    writes: { dFedBack: "f32", dCellBefore: "f32", dGates: "f32" },
    sizes: { steps, width, step },
    code,
  };
  return { name: "lstm backward", shader: () => eachItem(clips * width, shader) };
}

/** The hidden state that each step began with: the first one, and then the outputs, a step late. */
export function lstmHistory({ clips, steps, width }: LstmShape): Kernel {
  const code = wgsl`
    fn item(i: u32) {
      let row = i / p.width;
      if (row % p.steps == 0) {
        history[i] = initial[row / p.steps * p.width + i % p.width];
      } else {
        history[i] = outputs[i - p.width];
      }
    }`;
  const shader = {
    reads: { initial: "f32", outputs: "f32" },
    writes: { history: "f32" },
    sizes: { steps, width },
    code,
  };
  return { name: "lstm history", shader: () => eachItem(clips * steps * width, shader) };
}
