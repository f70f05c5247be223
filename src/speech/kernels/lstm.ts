// One time step of an LSTM, except for the recurrent matmul. One thread owns one hidden unit of one clip. Each step
// writes its part of the tensors that span all steps, and separately the state that the next step reads.

import type { Kernel } from "../../gpu/kernel.ts";
import { MATH } from "../../kernels/wgsl/math.ts";
import { eachItem, wgsl } from "../../kernels/wgsl/template.ts";

export type LstmShape = { readonly clips: number; readonly steps: number; readonly width: number };

/** The values that a unit saves at each step for backward: its four gates, and its cell state before and after. */
export const TAPE_WIDTH = 6;

const UNIT = wgsl`
  ${MATH}

  // The gates are in PyTorch's order: input, forget, candidate, output.
  struct Tape { inputGate: f32, forgetGate: f32, candidate: f32, outputGate: f32, cellBefore: f32, cell: f32 }

  // A unit's row in a tensor of [clips, steps, ...].
  fn rowOf(i: u32) -> u32 {
    return i / p.width * p.steps + p.step;
  }

  fn gateIndices(row: u32, unit: u32) -> vec4u {
    return (4 * row + vec4u(0, 1, 2, 3)) * p.width + unit;
  }`;

export function lstmForward({ clips, steps, width }: LstmShape, step: number): Kernel {
  const code = wgsl`
    ${UNIT}

    fn gate(at: u32, inStep: u32) -> f32 {
      return gates[at] + recurrent[inStep];
    }

    fn item(i: u32) {
      let unit = i % p.width;
      let at = gateIndices(rowOf(i), unit);
      let inStep = gateIndices(i / p.width, unit);
      let x = vec4f(gate(at.x, inStep.x), gate(at.y, inStep.y), gate(at.z, inStep.z), gate(at.w, inStep.w));
      var saved = Tape(sigmoid(x.x), sigmoid(x.y), safeTanh(x.z), sigmoid(x.w), cellBefore[i], 0);
      saved.cell = saved.forgetGate * saved.cellBefore + saved.inputGate * saved.candidate;
      let y = keepNaN(x.x + x.y + x.z + x.w, saved.outputGate * safeTanh(saved.cell));
      hidden[i] = y;
      cell[i] = saved.cell;
      outputs[rowOf(i) * p.width + unit] = y;
      tape[rowOf(i) * p.width + unit] = saved;
    }`;
  const shader = {
    reads: { gates: "f32", recurrent: "f32", cellBefore: "f32" },
    writes: { hidden: "f32", cell: "f32", outputs: "f32", tape: "Tape" },
    sizes: { steps, width, step },
    code,
  };
  return { name: "lstm", shader: () => eachItem(clips * width, shader) };
}

/** The gates' gradient is written twice: into the tensor for all steps, and alone, for the recurrent matmul. */
export function lstmBackward({ clips, steps, width }: LstmShape, step: number): Kernel {
  const code = wgsl`
    ${UNIT}

    fn item(i: u32) {
      let unit = i % p.width;
      let saved = tape[rowOf(i) * p.width + unit];
      let dOutput = dy[rowOf(i) * p.width + unit] + dHidden[i];
      let tanhCell = safeTanh(saved.cell);
      let dCellTotal = dCell[i] + dOutput * saved.outputGate * (1 - tanhCell * tanhCell);
      dCellBefore[i] = dCellTotal * saved.forgetGate;
      let gradients = vec4f(
        dCellTotal * saved.candidate * saved.inputGate * (1 - saved.inputGate),
        dCellTotal * saved.cellBefore * saved.forgetGate * (1 - saved.forgetGate),
        dCellTotal * saved.inputGate * (1 - saved.candidate * saved.candidate),
        dOutput * tanhCell * saved.outputGate * (1 - saved.outputGate),
      );
      let at = gateIndices(rowOf(i), unit);
      let inStep = gateIndices(i / p.width, unit);
      for (var gate = 0; gate < 4; gate++) {
        dGates[at[gate]] = gradients[gate];
        dRecurrent[inStep[gate]] = gradients[gate];
      }
    }`;
  const shader = {
    reads: { tape: "Tape", dy: "f32", dHidden: "f32", dCell: "f32" },
    writes: { dRecurrent: "f32", dCellBefore: "f32", dGates: "f32" },
    sizes: { steps, width, step },
    code,
  };
  return { name: "lstm backward", shader: () => eachItem(clips * width, shader) };
}

/** The hidden state that each step began with: the initial state, and then the outputs shifted by one step. */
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
