// AdamW, matching PyTorch's, with gradient clipping by the global norm. A step whose gradients are not finite is
// skipped. The arithmetic is in `kernels/adamw.ts`, and `buckets.ts` explains the ZeRO stages.

import { checkArguments, checkRange } from "../arguments.ts";
import { Gradients } from "../autograd/backward.ts";
import { full } from "../autograd/create.ts";
import { addNode } from "../autograd/graph.ts";
import { add } from "../autograd/ops/arithmetic.ts";
import { reduce } from "../autograd/ops/broadcast.ts";
import { allGather, allReduce, localShards, reduceScatter, sumOverRanks } from "../autograd/ops/collectives.ts";
import { accumulate, clear } from "../autograd/ops/effects.ts";
import { dispose, persistentZeros } from "../autograd/parameters.ts";
import type { Tensor } from "../autograd/tensor.ts";
import { InputError } from "../errors.ts";
import { ADAM_STATE, type AdamSettings, updateKernel, verdictKernel } from "../kernels/adamw.ts";
import { type Bucket, bucketsOf } from "./buckets.ts";
import { groupsOf, type ParamGroup, type Params, rateOf } from "./groups.ts";
import type { LossScale } from "./loss-scale.ts";
import type { Muon } from "./muon.ts";

export interface AdamWOptions {
  /** The learning rate. Default 1e-3. */
  lr?: number;
  /** The decay of the gradient's moving average. Default 0.9. */
  beta1?: number;
  /** The decay of the squared gradient's moving average. Default 0.999. */
  beta2?: number;
  /** Default 1e-8. */
  eps?: number;
  /** Applies to tensors of two or more dimensions. Default 0.01. */
  weightDecay?: number;
  /** Clips the global norm of the gradients, like `clip_grad_norm_`. Default 0, which is no clipping. */
  gradClip?: number;
}

/** @internal What a run or a subclass may add to AdamW. */
export interface Extensions {
  /** Gradient scaling, for f16. */
  readonly lossScale?: LossScale;
  /** Updates the hidden matrices in AdamW's place. It needs them whole, so it works only at ZeRO stage 0. */
  readonly muon?: Muon;
  /** What errors call the optimizer. */
  readonly name?: string;
}

export class AdamW {
  /** The groups that it was given, or one with all its parameters. */
  readonly paramGroups: readonly ParamGroup[];
  /** The norm of the latest step's gradients, before clipping. */
  readonly gradNorm: Tensor;
  /** How many steps have been skipped because their gradients were not finite. */
  readonly skippedSteps: Tensor;
  /** @internal See `ADAM_STATE`. */
  readonly state: Tensor;
  readonly #buckets: (Bucket & { readonly group: ParamGroup })[];
  readonly #settings: AdamSettings;
  readonly #extensions: Extensions;
  readonly #name: string;
  #lr = 0;

  constructor(parameters: Params, options?: AdamWOptions);
  /** @internal */
  constructor(parameters: Params, options: AdamWOptions, extensions: Extensions);
  constructor(parameters: Params, options: AdamWOptions = {}, extensions: Extensions = {}) {
    checkArguments("AdamW", [parameters, options]);
    const { lr = 1e-3, beta1 = 0.9, beta2 = 0.999, eps = 1e-8, weightDecay = 0.01, gradClip = 0 } = options;
    this.#name = extensions.name ?? "AdamW";
    this.paramGroups = Object.freeze(groupsOf(this.#name, parameters, this));
    this.#settings = { beta1, beta2, eps, weightDecay, gradClip };
    for (const [name, value] of Object.entries(this.#settings))
      checkRange(`${this.#name}: ${name}`, value, name.startsWith("beta") ? 1 : Infinity);
    // The padding between parameters has zero gradients, and would get 0 / 0 if the GPU flushed a tiny eps to zero.
    if (eps < 1e-37) throw new InputError("AdamW: eps must be at least 1e-37.");
    this.lr = lr;
    this.#extensions = extensions;
    const oneMoment = (parameter: Tensor): boolean => extensions.muon?.takes(parameter) ?? false;
    this.#buckets = this.paramGroups
      .filter(({ params }) => params.length > 0)
      .flatMap((group) => bucketsOf(group.params, oneMoment).map((bucket) => ({ ...bucket, group })));
    const { device } = this.#buckets[0].weights;
    this.state = persistentZeros(device, "the optimizer", [ADAM_STATE.length]);
    this.gradNorm = persistentZeros(device, "the optimizer", []);
    this.skippedSteps = persistentZeros(device, "the optimizer", []);
  }

  /** The learning rate of the groups that have none of their own. It may be set before each call of a compiled step. */
  get lr(): number {
    return this.#lr;
  }

  set lr(rate: number) {
    checkRange(`${this.#name}: lr`, rate, Infinity);
    this.#lr = rate;
  }

  /** Gradient accumulation: adds to the gradients that the next `step` will apply. Call it inside `compile`. */
  accumulate(gradients: Gradients): void {
    if (!(gradients instanceof Gradients))
      throw new InputError(`${this.#name} needs gradients: pass it loss.backward().`);
    for (const [leaf, gradient] of gradients.flows) {
      const target = this.mirror(leaf, "gradients");
      if (target) accumulate(target, gradient);
    }
  }

  /**
   * @internal Sums the gradients over the ranks, in the micro-batches for which `when` holds. Call it after
   * `accumulate`. Buckets go in the order in which backward finishes them: matrices from last to first, and then the
   * vectors.
   */
  exchange(when: () => boolean): void {
    const { ranks, parallelism } = this.state.device;
    // From stage 2 on, `passes/zero.ts` reduce-scatters each gradient as soon as it is computed.
    if (ranks.size === 1 || parallelism.zero >= 2) return;
    const sum = parallelism.zero === 0 ? allReduce : reduceScatter;
    const inOrder = this.#buckets.toReversed().sort((a, b) => Number(b.decays) - Number(a.decays));
    for (const { gradients } of inOrder) sum(gradients, { when, bf16: parallelism.bf16 });
  }

  /** Applies `gradients` and whatever was accumulated, and then zeroes the gradients. Call it inside `compile`. */
  step(gradients?: Gradients): void {
    checkArguments("step", arguments);
    if (gradients) this.accumulate(gradients);
    const { device } = this.state;
    const { zero } = device.parallelism;
    const { lossScale, muon } = this.#extensions;
    const local = (x: Tensor): Tensor[] => (zero > 0 ? localShards(x) : [x]);

    // From the global norm, one small kernel decides how much to clip and whether to skip the step.
    const parts = this.#buckets.flatMap(({ gradients }) => local(gradients)).map((x) => reduce("sumOfSquares", x, 0));
    const squares = parts.length > 0 ? parts.reduce(add) : full(device, [1], 0);
    const inputs = [zero > 0 ? sumOverRanks(squares) : squares, ...(lossScale ? [lossScale.value] : [])];
    const outputs = [this.state, this.gradNorm, this.skippedSteps];
    addNode(verdictKernel(this.#settings, lossScale !== undefined), inputs, outputs);
    lossScale?.update(this.state);

    const rates = new Map(this.#buckets.map(({ group }) => [group, rateOf(group)]));
    for (const bucket of this.#buckets) {
      const lr = rates.get(bucket.group) as Tensor;
      const weightDecay = bucket.group.weightDecay ?? (bucket.decays ? this.#settings.weightDecay : 0);
      if (!bucket.squares) {
        muon?.update(bucket, this.state, lr, weightDecay);
        continue;
      }
      const buffers = [bucket.weights, bucket.gradients, bucket.means, bucket.squares].flatMap(local);
      const settings = { ...this.#settings, weightDecay };
      if (buffers.length > 0) addNode(updateKernel(buffers[0].size, settings), [this.state, lr], buffers);
      // The update zeroes only this rank's shard of the gradients, but at stage 1 the rank holds all of them.
      if (zero === 1) clear(bucket.gradients);
      if (zero === 1 || zero === 2) allGather(bucket.weights);
    }
  }

  /** @internal A view of the gradients or moments of a parameter or a slice of one, if this optimizer trains it. */
  mirror({ region, shape }: Tensor, buffer: "gradients" | "means" | "squares"): Tensor | undefined {
    for (const bucket of this.#buckets) {
      const { storage, offset, size } = bucket.weights.region;
      const start = region.offset - offset;
      if (storage === region.storage && start >= 0 && start < size) return bucket[buffer]?.view(shape, start);
    }
    return undefined;
  }

  /** Frees the gradients and moments. The parameters stay. */
  dispose(): void {
    const buffers = this.#buckets.flatMap(({ gradients, means, squares }) => [gradients, means, squares ?? []].flat());
    [...buffers, this.state, this.gradNorm, this.skippedSteps].forEach(dispose);
  }
}
