// AdamW, as PyTorch has it, with clipping by the global norm. A step whose gradient is not finite changes nothing.

import { Gradients } from "../autograd/backward.ts";
import { full, uploaded } from "../autograd/create.ts";
import { addNode } from "../autograd/graph.ts";
import { add } from "../autograd/ops/arithmetic.ts";
import { reduce } from "../autograd/ops/broadcast.ts";
import { allGather, allReduce, reduceScatter, sharesOf, sumOverRanks } from "../autograd/ops/collectives.ts";
import { accumulate, clear } from "../autograd/ops/effects.ts";
import { dispose, persistentZeros } from "../autograd/parameters.ts";
import { Tensor } from "../autograd/tensor.ts";
import { InputError } from "../errors.ts";
import { ADAM_STATE, type AdamSettings, updateKernel, verdictKernel } from "../kernels/adamw.ts";
import type { LossScale } from "./loss-scale.ts";
import type { Muon } from "./muon.ts";
import { type Span, spansOf } from "./spans.ts";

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

/** @internal What a run may add to AdamW. */
export interface Companions {
  /** What the loss was multiplied by. */
  readonly lossScale?: LossScale;
  /** Updates the matrices that it takes. It needs them whole, so it works only at ZeRO stage 0. */
  readonly muon?: Muon;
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
  readonly #companions: Companions;
  readonly #lr = new Float32Array(1);

  constructor(parameters: readonly Tensor[], options?: AdamWOptions);
  /** @internal */
  constructor(parameters: readonly Tensor[], options: AdamWOptions, companions: Companions);
  constructor(parameters: readonly Tensor[], options: AdamWOptions = {}, companions: Companions = {}) {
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
    this.#companions = companions;
    this.#spans = spansOf(parameters, (parameter) => companions.muon?.takes(parameter) ?? false);
    this.state = persistentZeros(device, "the optimizer", [ADAM_STATE.length]);
    this.gradNorm = persistentZeros(device, "the optimizer", []);
    this.skippedSteps = persistentZeros(device, "the optimizer", []);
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

  /**
   * @internal Sums the ranks' gradients, in those runs for which `when` holds. Call it after `accumulate`. The order is
   * the one in which backward finishes them: matrices from the last on, and then the vectors.
   */
  exchange(when: () => boolean): void {
    const { ranks, sharing } = this.state.device;
    // From stage 2 on, a gradient goes to its owner as soon as it is made.
    if (ranks.size === 1 || sharing.zero >= 2) return;
    for (const { gradients } of this.#spans.toReversed().sort((a, b) => Number(b.decays) - Number(a.decays)))
      (sharing.zero === 0 ? allReduce : reduceScatter)(gradients, { when, bf16: sharing.bf16 });
  }

  /** Applies `gradients` and whatever was accumulated. Call it inside `compile`. */
  step(gradients?: Gradients): void {
    if (gradients) this.accumulate(gradients);
    const { device } = this.state;
    const { zero } = device.sharing;
    const { lossScale, muon } = this.#companions;
    const own = (x: Tensor): Tensor[] => (zero > 0 ? sharesOf(x) : [x]);
    const parts = this.#spans.flatMap((span) => own(span.gradients)).map((part) => reduce("sumOfSquares", part, 0));
    const squares = parts.length > 0 ? parts.reduce(add) : full(device, [1], 0);
    const report = [this.state, this.gradNorm, this.skippedSteps];
    const evidence = [zero > 0 ? sumOverRanks(squares) : squares, ...(lossScale ? [lossScale.value] : [])];
    addNode(verdictKernel(this.#settings, lossScale !== undefined), evidence, report);
    lossScale?.update(this.state);
    const lr = uploaded(device, this.#lr, []);
    for (const span of this.#spans) {
      if (!span.squares) {
        muon?.update(span, this.state, lr, this.#settings.weightDecay);
        continue;
      }
      const buffers = [span.weights, span.gradients, span.means, span.squares].flatMap(own);
      const settings = { ...this.#settings, ...(span.decays ? {} : { weightDecay: 0 }) };
      if (buffers.length > 0) addNode(updateKernel(buffers[0].size, settings), [this.state, lr], buffers);
      // The update clears the gradients that it reads, which here are only a share of those that the rank holds.
      if (zero === 1) clear(span.gradients);
      if (zero === 1 || zero === 2) allGather(span.weights);
    }
  }

  /** @internal The gradients or moments of a parameter or part of one, if this optimizer trains it. */
  mirror({ region, shape }: Tensor, buffer: "gradients" | "means" | "squares"): Tensor | undefined {
    for (const span of this.#spans) {
      const { storage, offset, size } = span.weights.region;
      const start = region.offset - offset;
      if (storage === region.storage && start >= 0 && start < size) return span[buffer]?.view(shape, start);
    }
    return undefined;
  }

  /** Frees the gradients and moments. The parameters stay. */
  dispose(): void {
    const buffers = this.#spans.flatMap(({ gradients, means, squares }) => [gradients, means, squares ?? []].flat());
    [...buffers, this.state, this.gradNorm, this.skippedSteps].forEach(dispose);
  }
}

function checkRange(name: string, value: number, below: number): void {
  if (typeof value === "number" && value >= 0 && value < below) return;
  throw new InputError(`AdamW: ${name} must be a number from 0${below === 1 ? " to below 1" : " up"}, not ${value}.`);
}
