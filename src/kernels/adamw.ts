// AdamW with gradient clipping, entirely on the GPU, so the host never waits for the gradient norm. One thread first
// reaches a *verdict* from the norm: whether to skip the step, and how much to scale the gradients. Then one fused pass
// over each flat buffer of weights applies it.

import type { Kernel } from "../gpu/kernel.ts";
import { MATH } from "./wgsl/math.ts";
import { eachItem, wgsl } from "./wgsl/template.ts";

export interface AdamSettings {
  readonly beta1: number;
  readonly beta2: number;
  readonly eps: number;
  readonly weightDecay: number;
  /** The global gradient norm is clipped to this. 0 turns clipping off. */
  readonly gradClip: number;
}

/** The optimizer's state besides its moments, with the bias corrections first. Checkpoints keep this order. */
export const ADAM_STATE = ["correction1", "correction2", "skippedSteps", "gradientScale", "applies"] as const;

export const STATE = `struct State { ${ADAM_STATE.map((field) => `${field}: f32`).join(", ")} }`;

/**
 * Updates the state from the gradients' sum of squares, and reports the norm and the number of skipped steps. With loss
 * scaling (`scaled`), it divides both the norm and the gradients by the loss scale.
 */
export function verdictKernel(settings: AdamSettings, scaled: boolean): Kernel {
  const { beta1, beta2, gradClip } = settings;
  const code = wgsl`
    ${MATH}
    ${STATE}

    fn item(i: u32) {
      var current = state[0];
      let finite = isFinite(squares[0]);
      let unscale = ${scaled ? "1 / lossScale[0]" : "1.0"};
      let norm = select(squares[0], sqrt(squares[0]) * unscale, finite);
      if (finite) {
        // The bias corrections, 1 - beta^step, grow incrementally: in f32, subtracting would lose most digits.
        current.correction1 += p.oneMinusBeta1 * (1 - current.correction1);
        current.correction2 += p.oneMinusBeta2 * (1 - current.correction2);
        current.gradientScale = unscale * select(1, min(1, p.gradClip / (norm + 1e-6)), p.gradClip > 0);
      } else {
        current.skippedSteps += 1;
      }
      current.applies = f32(finite);
      state[0] = current;
      gradNorm[0] = norm;
      skippedSteps[0] = current.skippedSteps;
    }`;
  const reads = { squares: "f32", ...(scaled && { lossScale: "f32" }) };
  const writes = { state: "State", gradNorm: "f32", skippedSteps: "f32" };
  const scalars = { oneMinusBeta1: 1 - beta1, oneMinusBeta2: 1 - beta2, gradClip };
  return {
    name: "adamw verdict",
    shader: () => eachItem(1, { reads, writes, scalars, code }),
    knownAnswer: { test: "verdict", shape: { settings, scaled } },
  };
}

/** Dynamic loss scaling: halves the scale after a skipped step, and doubles it after `growthInterval` good steps. */
export function rescaleKernel(growthInterval: number): Kernel {
  const code = wgsl`
    ${STATE}
    struct Scale { value: f32, goodSteps: f32 }

    fn item(i: u32) {
      var current = Scale(scale[0].value, scale[0].goodSteps + 1);
      if (state[0].applies == 0) {
        current = Scale(current.value / 2, 0);
      } else if (current.goodSteps >= p.growthInterval) {
        current = Scale(current.value * 2, 0);
      }
      // From zero or infinity there would be no way back.
      scale[0] = Scale(clamp(current.value, 0x1p-100, 0x1p100), current.goodSteps);
    }`;
  const shader = { reads: { state: "State" }, writes: { scale: "Scale" }, scalars: { growthInterval }, code };
  return { name: "loss scale", shader: () => eachItem(1, shader) };
}

/** Updates `size` weights, a multiple of four, and clears their gradients for the next step. */
export function updateKernel(size: number, { beta1, beta2, eps, weightDecay }: AdamSettings): Kernel {
  const code = wgsl`
    ${STATE}

    fn item(i: u32) {
      let current = state[0];
      let g = gradients[i] * current.gradientScale;
      gradients[i] = vec4f();
      if (current.applies == 0) {
        return;
      }
      // Moving averages of the gradient and its square: m = beta1 * m + (1 - beta1) * g.
      let m = expAvg[i] + p.oneMinusBeta1 * (g - expAvg[i]);
      let v = expAvgSq[i] + p.oneMinusBeta2 * (g * g - expAvgSq[i]);
      expAvg[i] = m;
      expAvgSq[i] = v;
      let direction = m / current.correction1 / (sqrt(v / current.correction2) + p.eps);
      weights[i] = weights[i] * (1 - lr[0] * p.weightDecay) - lr[0] * direction;
    }`;
  const shader = {
    reads: { state: "State", lr: "f32" },
    writes: { weights: "vec4f", gradients: "vec4f", expAvg: "vec4f", expAvgSq: "vec4f" },
    scalars: { oneMinusBeta1: 1 - beta1, oneMinusBeta2: 1 - beta2, eps, weightDecay },
    code,
  };
  return { name: "adamw", shader: () => eachItem(size / 4, shader) };
}
