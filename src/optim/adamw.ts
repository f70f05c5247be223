// AdamW, as PyTorch has it, with clipping by the global norm. A step whose gradient is not finite changes nothing.
//
// Parameters that lie side by side form a *span*. Each span has flat buffers of the same layout for its gradients and
// moments, so a whole model is updated in two dispatches: its matrices, which decay, and its vectors, which do not.

import { Gradients } from "../autograd/backward.ts";
import { uploaded } from "../autograd/create.ts";
import { addNode } from "../autograd/graph.ts";
import { add } from "../autograd/ops/arithmetic.ts";
import { reduce } from "../autograd/ops/broadcast.ts";
import { accumulate } from "../autograd/ops/effects.ts";
import { alignedSize, dispose, residentZeros } from "../autograd/resident.ts";
import { Tensor } from "../autograd/tensor.ts";
import { InputError } from "../errors.ts";
import { ADAM_STATE, type AdamSettings, updateKernel, verdictKernel } from "../kernels/adamw.ts";

export interface AdamWOptions {
  /** Default 1e-3. */
  lr?: number;
  /** Default 0.9. */
  beta1?: number;
  /** Default 0.999. */
  beta2?: number;
  /** Default 1e-8. */
  eps?: number;
  /** Applies to tensors of two or more dimensions. Default 0.01. */
  weightDecay?: number;
  /** The largest norm of all gradients together. Default 0, which is no limit. */
  gradClip?: number;
}

interface Span {
  readonly decays: boolean;
  readonly weights: Tensor;
  readonly gradients: Tensor;
  readonly means: Tensor;
  readonly squares: Tensor;
}

export class AdamW {
  /** The norm of the latest step's gradients, before clipping. */
  readonly gradNorm: Tensor;
  /** How many steps have been skipped because their gradients were not finite. */
  readonly skippedSteps: Tensor;
  /** @internal See `ADAM_STATE`. */
  readonly state: Tensor;
  readonly #spans: Span[];
  readonly #settings: AdamSettings;
  readonly #lr = new Float32Array(1);

  constructor(parameters: readonly Tensor[], options: AdamWOptions = {}) {
    const { lr = 1e-3, beta1 = 0.9, beta2 = 0.999, eps = 1e-8, weightDecay = 0.01, gradClip = 0, ...unknown } = options;
    const [stray] = Object.keys(unknown);
    if (stray)
      throw new InputError(`AdamW has no option "${stray}": it has lr, beta1, beta2, eps, weightDecay, gradClip.`);
    const isParameter = (p: Tensor): boolean => p instanceof Tensor && p.needsGradient && !p.origin;
    if (!Array.isArray(parameters) || parameters.length === 0 || !parameters.every(isParameter)) {
      throw new InputError("AdamW needs a list of parameters, such as model.parameters().");
    }
    if (parameters.some((p) => p.device !== parameters[0].device)) {
      throw new InputError("AdamW: the parameters are on different devices.");
    }
    this.#settings = { beta1, beta2, eps, weightDecay, gradClip };
    for (const [name, value] of Object.entries(this.#settings))
      checkRange(name, value, name.startsWith("beta") ? 1 : Infinity);
    // The padding between parameters has no gradient, and would get 0 / 0. GPUs may round anything smaller to 0.
    if (eps < 1e-37) throw new InputError("AdamW: eps must be at least 1e-37.");
    this.lr = lr;
    const { device } = parameters[0];
    this.#spans = spansOf(parameters);
    this.state = residentZeros(device, "the optimizer", [ADAM_STATE.length]);
    this.gradNorm = residentZeros(device, "the optimizer", []);
    this.skippedSteps = residentZeros(device, "the optimizer", []);
  }

  /** The learning rate. It is an input of the compiled step, so it may be set before each call. */
  get lr(): number {
    return this.#lr[0];
  }

  set lr(rate: number) {
    checkRange("lr", rate, Infinity);
    this.#lr[0] = rate;
  }

  /** Adds to the gradients that the next `step` will apply. Call it inside `compile`. */
  accumulate(gradients: Gradients): void {
    if (!(gradients instanceof Gradients)) throw new InputError("AdamW needs gradients: pass it loss.backward().");
    for (const [leaf, gradient] of gradients.flows) {
      const target = this.mirror(leaf, "gradients");
      if (target) accumulate(target, gradient);
    }
  }

  /** Applies `gradients` and whatever was accumulated. Call it inside `compile`. */
  step(gradients?: Gradients): void {
    if (gradients) this.accumulate(gradients);
    const squares = this.#spans.map((span) => reduce("sumOfSquares", span.gradients, 0)).reduce(add);
    addNode(verdictKernel(this.#settings), [squares], [this.state, this.gradNorm, this.skippedSteps]);
    const lr = uploaded(this.state.device, this.#lr, []);
    for (const span of this.#spans) {
      const kernel = updateKernel(span.weights.size, { ...this.#settings, ...(span.decays ? {} : { weightDecay: 0 }) });
      addNode(kernel, [this.state, lr], [span.weights, span.gradients, span.means, span.squares]);
    }
  }

  /** @internal The gradients or moments of a parameter or part of one, if this optimizer trains it. */
  mirror({ region, shape }: Tensor, buffer: "gradients" | "means" | "squares"): Tensor | undefined {
    for (const span of this.#spans) {
      const { storage, offset, size } = span.weights.region;
      const start = region.offset - offset;
      if (storage === region.storage && start >= 0 && start < size) return span[buffer].view(shape, start);
    }
    return undefined;
  }

  /** Frees the gradients and moments. The parameters stay. */
  dispose(): void {
    const buffers = this.#spans.flatMap(({ gradients, means, squares }) => [gradients, means, squares]);
    [...buffers, this.state, this.gradNorm, this.skippedSteps].forEach(dispose);
  }
}

function checkRange(name: string, value: number, below: number): void {
  if (typeof value === "number" && value >= 0 && value < below) return;
  throw new InputError(`AdamW: ${name} must be a number from 0${below === 1 ? " to below 1" : " up"}, not ${value}.`);
}

function spansOf(parameters: readonly Tensor[]): Span[] {
  const runs: { first: Tensor; size: number }[] = [];
  for (const parameter of [...new Set(parameters)].sort((a, b) => a.region.offset - b.region.offset)) {
    const { storage, offset, size } = parameter.region;
    const run = runs.find(
      ({ first, size }) => first.region.storage === storage && first.region.offset + size === offset,
    );
    if (run) run.size += alignedSize(size);
    else runs.push({ first: parameter, size: alignedSize(size) });
  }
  return runs.map(({ first, size }) => {
    const flat = (): Tensor => residentZeros(first.device, "the optimizer", [size]);
    return {
      decays: first.shape.length > 1,
      weights: first.view([size]),
      gradients: flat(),
      means: flat(),
      squares: flat(),
    };
  });
}
