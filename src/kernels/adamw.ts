// AdamW with clipping, decided on the GPU: the host never waits to learn a gradient's norm. One lane first turns the
// norm into a verdict, and then one pass over each flat buffer of weights obeys it.

import type { Kernel } from "../gpu/kernel.ts";
import { verdictAnswer } from "../tuning/known-answers.ts";
import { MATH } from "./wgsl/math.ts";
import { eachItem, wgsl } from "./wgsl/template.ts";

export interface AdamSettings {
  readonly beta1: number;
  readonly beta2: number;
  readonly eps: number;
  readonly weightDecay: number;
  /** The largest global norm. 0 is no limit. */
  readonly gradClip: number;
}

/** What the optimizer knows besides its moments. Checkpoints store these numbers in this order. */
export const ADAM_STATE = ["correction1", "correction2", "skippedSteps", "gradientScale", "applies"] as const;

export const STATE = `struct State { ${ADAM_STATE.map((field) => `${field}: f32`).join(", ")} }`;

/**
 * From the gradients' sum of squares to the new state, and a report: the norm, and the steps skipped so far. If they
 * are `scaled`, it also reads the loss scale, and takes that out of both the norm and the gradients.
 */
export function verdictKernel({ beta1, beta2, gradClip }: AdamSettings, scaled: boolean): Kernel {
  const code = wgsl`
    ${MATH}
    ${STATE}

    fn item(i: u32) {
      var s = state[0];
      let finite = isFinite(squares[0]);
      let unscale = ${scaled ? "1 / lossScale[0]" : "1.0"};
      let norm = select(squares[0], sqrt(squares[0]) * unscale, finite);
      if (finite) {
        // 1 - beta^step, grown a step at a time: in f32, subtracting the power from 1 would lose most digits.
        s.correction1 += p.rate1 * (1 - s.correction1);
        s.correction2 += p.rate2 * (1 - s.correction2);
        s.gradientScale = unscale * select(1, min(1, p.gradClip / (norm + 1e-6)), p.gradClip > 0);
      } else {
        s.skippedSteps += 1;
      }
      s.applies = f32(finite);
      state[0] = s;
      gradNorm[0] = norm;
      skippedSteps[0] = s.skippedSteps;
    }`;
  const reads = { squares: "f32", ...(scaled && { lossScale: "f32" }) };
  const writes = { state: "State", gradNorm: "f32", skippedSteps: "f32" };
  const scalars = { rate1: 1 - beta1, rate2: 1 - beta2, gradClip };
  const kernel: Kernel = { name: "adamw verdict", shader: () => eachItem(1, { reads, writes, scalars, code }) };
  return { ...kernel, knownAnswer: () => verdictAnswer(kernel, ADAM_STATE, scaled) };
}

/** Halves the loss scale after a skipped step, and doubles it after `growthInterval` others in a row. */
export function rescaleKernel(growthInterval: number): Kernel {
  const code = wgsl`
    ${STATE}
    struct Scale { value: f32, steady: f32 }

    fn item(i: u32) {
      var s = Scale(scale[0].value, scale[0].steady + 1);
      if (state[0].applies == 0) {
        s = Scale(s.value / 2, 0);
      } else if (s.steady >= p.growthInterval) {
        s = Scale(s.value * 2, 0);
      }
      // From zero or infinity there would be no way back.
      scale[0] = Scale(clamp(s.value, 0x1p-100, 0x1p100), s.steady);
    }`;
  const shader = { reads: { state: "State" }, writes: { scale: "Scale" }, scalars: { growthInterval }, code };
  return { name: "loss scale", shader: () => eachItem(1, shader) };
}

/** Updates `size` weights, a multiple of four, and clears their gradients for the next step. */
export function updateKernel(size: number, { beta1, beta2, eps, weightDecay }: AdamSettings): Kernel {
  const code = wgsl`
    ${STATE}

    fn item(i: u32) {
      let s = state[0];
      let g = gradients[i] * s.gradientScale;
      gradients[i] = vec4f();
      if (s.applies == 0) {
        return;
      }
      let mean = means[i] + p.rate1 * (g - means[i]);
      let square = squares[i] + p.rate2 * (g * g - squares[i]);
      means[i] = mean;
      squares[i] = square;
      let direction = mean / s.correction1 / (sqrt(square / s.correction2) + p.eps);
      weights[i] = weights[i] * (1 - lr[0] * p.weightDecay) - lr[0] * direction;
    }`;
  const shader = {
    reads: { state: "State", lr: "f32" },
    writes: { weights: "vec4f", gradients: "vec4f", means: "vec4f", squares: "vec4f" },
    scalars: { rate1: 1 - beta1, rate2: 1 - beta2, eps, weightDecay },
    code,
  };
  return { name: "adamw", shader: () => eachItem(size / 4, shader) };
}
