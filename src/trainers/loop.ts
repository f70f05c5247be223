// The one training loop, for every task and every host: forward, backward, and the optimizer's step.
//
// `forwardBackward` and `update` are not called at each step. Each is traced once for a batch's shapes and compiled to
// a GPU program, as under torch.compile with CUDA graphs, and a step replays the programs. Logging, evaluation and
// checkpoints belong to whoever iterates over `train`.

import { backward } from "../autograd/backward.ts";
import { Compiler, pacer, type Tensors } from "../autograd/compile.ts";
import { tensor } from "../autograd/create.ts";
import type { Node } from "../autograd/graph.ts";
import type { Tensor } from "../autograd/tensor.ts";
import { InputError } from "../errors.ts";
import type { Device } from "../gpu/device.ts";
import { shardOverRanks } from "../gpu/distributed/shards.ts";
import type { Kernel } from "../gpu/kernel.ts";
import type { Program } from "../gpu/program.ts";
import { AdamW, type AdamWOptions } from "../optim/adamw.ts";
import { LossScale } from "../optim/loss-scale.ts";
import { Muon } from "../optim/muon.ts";
import { learningRate, type Schedule } from "../optim/schedules.ts";
import type { DataLoader, MicroBatch } from "./data-loader.ts";
import { Evaluator } from "./evaluate.ts";
import { hiddenMatrices } from "./hidden-matrices.ts";
import { Meter, type Metrics } from "./meter.ts";
import { type Model, traceForward } from "./model.ts";
import { type BatchContext, type Dataset, metricsOf, rollOut, sizeOfRows, sumsOf, type Task } from "./task.ts";

export interface TrainerOptions {
  readonly schedule: Schedule;
  readonly adamw: AdamWOptions;
  /** Muon trains the hidden matrices, and AdamW the rest. */
  readonly muon?: boolean;
  readonly validation?: Dataset;
  readonly evalBatchSize?: number;
}

/** What the host knows of a step as soon as it is submitted. The GPU may still be working on it. */
export interface Submitted {
  readonly tokens: number;
  readonly weight: number;
  readonly lr: number;
  /** This rank's rows, after any rollout. */
  readonly rows: readonly unknown[];
  /** The seconds that this rank's rollout took. */
  readonly rolloutSeconds?: number;
}

export interface LoopHooks {
  /** Asked before each step. All ranks must give the same answer. */
  shouldStop?(): Promise<boolean>;
  /** Runs a step in the loop's place, as a profiler does. */
  aroundStep?(step: number, submit: () => Promise<Submitted>): Promise<Submitted>;
}

type Arguments = [batch: Tensors, lossFactor: Tensor, isReal: Tensor];

/** A model, a task and an optimizer on a device. */
export class Trainer<M extends Model = Model> {
  readonly device: Device;
  readonly optimizer: AdamW;
  /** Gradient scaling, which f16 needs. */
  readonly lossScale: LossScale | undefined;
  readonly evaluator: Evaluator | undefined;
  readonly #baseline: Evaluator | undefined;
  readonly #meter: Meter;
  readonly #gradientProgram = new Compiler((...args: Arguments) => this.forwardBackward(...args));
  readonly #updateProgram = new Compiler(() => this.update(), "f32");
  readonly #waitForPreviousStep = pacer();
  #isLastMicroBatch = true;

  constructor(
    readonly model: M,
    readonly task: Task,
    readonly loader: DataLoader,
    readonly options: TrainerOptions,
  ) {
    const { device } = model;
    const { validation, evalBatchSize = loader.batchSize } = options;
    this.device = device;
    if (task.rollout && device.parallelism.zero === 3)
      throw new InputError("Each GPU samples by itself, from weights that `zero: 3` would shard. Use `zero: 2`.");
    // ZeRO 3 shards frozen weights too. The optimizer shards the trained ones.
    if (device.parallelism.zero === 3) for (const { region } of model.frozenMatrices()) shardOverRanks(region);
    const forward = traceForward(model, task, loader.dataset);
    const muon = options.muon ? new Muon(hiddenMatrices(model, forward.nodes)) : undefined;
    this.lossScale = device.precision === "f16" ? new LossScale(device) : undefined;
    this.optimizer = new AdamW(model.parameters(), options.adamw, { lossScale: this.lossScale, muon });
    this.#meter = new Meter(device, [...forward.names, "grad_norm", "skipped_steps", "loss_scale"]);
    this.evaluator = validation && new Evaluator(model, task, validation, evalBatchSize, forward.names);
    this.#baseline = task.baseline && new Evaluator(model, task.baseline, loader.dataset, loader.batchSize);
  }

  /** Trains from `firstStep`, which counts from 0, to the end of the schedule. */
  async *train(firstStep = 0, { shouldStop, aroundStep }: LoopHooks = {}): AsyncGenerator<Submitted> {
    let prefetched: Promise<MicroBatch[]> | undefined;
    for (let step = firstStep; step < this.options.schedule.totalSteps && !(await shouldStop?.()); step++) {
      const microBatches = await (prefetched ?? this.loader.read(step));
      // The next step's rows are read while this one runs. An error in them is thrown only when they are needed.
      prefetched = this.loader.read(step + 1);
      prefetched.catch(() => {});
      const submit = (): Promise<Submitted> => this.step(step, microBatches);
      yield await (aroundStep?.(step, submit) ?? submit());
    }
  }

  /** One optimizer step: accumulates gradients over the micro-batches, and then updates the weights. */
  async step(step: number, loaded: readonly MicroBatch[]): Promise<Submitted> {
    const { task, loader } = this;
    const { microBatches, rolloutSeconds } = await this.#rollOut(loaded);
    const baseline = (await this.#baseline?.evaluate(undefined, loader.indices(step)))?.eval_loss;

    // The loss is a mean over the global batch, so that it does not depend on how the step is divided.
    const ownRows = microBatches.flatMap(({ rows, isPadding }) => (isPadding ? [] : rows));
    const own = sizeOfRows(task, ownRows);
    const [rows, tokens, targets, weight] = await loader.ranks.sum([
      ownRows.length,
      own.tokens,
      own.targets,
      own.weight,
    ]);

    const lr = learningRate(this.options.schedule, step);
    this.optimizer.lr = lr;
    for (let iteration = 0; iteration < (task.iterations ?? 1); iteration++) {
      await this.#meter.clear();
      for (const microBatch of microBatches) {
        this.#isLastMicroBatch = microBatch === microBatches.at(-1);
        await this.#gradientProgram.run(
          this.#arguments(microBatch, weight, { targetsPerRow: targets / rows, baseline }),
        );
      }
      await this.#updateProgram.run([]);
    }
    await this.#waitForPreviousStep(this.device);
    return { tokens, weight, lr, rows: ownRows, rolloutSeconds };
  }

  /** Reinforcement learning samples from the model first. Other tasks' rows are ready as they are. */
  async #rollOut(loaded: readonly MicroBatch[]): Promise<{ microBatches: MicroBatch[]; rolloutSeconds?: number }> {
    const microBatches = [...loaded];
    if (!this.task.rollout) return { microBatches };
    // Sampling would wait for the last step anyway, and that time is not its own.
    await this.device.finish();
    const began = performance.now();
    await this.loader.ranks.together(async () => {
      for (const [index, each] of loaded.entries())
        microBatches[index] = { ...each, rows: await rollOut(this.task, this.model.module, each) };
    });
    return { microBatches, rolloutSeconds: (performance.now() - began) / 1000 };
  }

  /** One micro-batch. `lossFactor` is 1 / the step's total weight. `isReal` is 1, or 0 for padding. */
  private forwardBackward(batch: Tensors, lossFactor: Tensor, isReal: Tensor): void {
    const { task, model, optimizer, lossScale } = this;
    const sums = sumsOf(task, model.module, batch);
    this.#meter.add(sums, isReal);
    const gradients = backward(sums.loss, lossScale ? lossFactor.mul(lossScale.value) : lossFactor);
    optimizer.accumulate(gradients);
    // On several GPUs, gradients are summed over ranks in the last micro-batch only, as with DDP's no_sync.
    optimizer.exchange(() => this.#isLastMicroBatch);
  }

  /** Clips the gradients, steps the optimizer, and zeroes the gradients. */
  private update(): void {
    const { optimizer, lossScale } = this;
    // These values are the same on every rank, and the meter sums over ranks.
    const reports = this.loader.ranks.rank === 0;
    if (reports && lossScale) this.#meter.add({ loss_scale: lossScale.value });
    optimizer.step();
    if (reports) this.#meter.add({ grad_norm: optimizer.gradNorm, skipped_steps: optimizer.skippedSteps });
  }

  #arguments({ rows, keys, isPadding }: MicroBatch, stepWeight: number, ofStep?: Partial<BatchContext>): Arguments {
    const context = { model: this.model.module, batchSize: this.loader.batchSize, keys, isPadding, ...ofStep };
    const batch = this.task.batch(this.device, rows, context);
    const isReal = isPadding ? 0 : 1;
    return [batch, tensor(this.device, [isReal / stepWeight], []), tensor(this.device, [isReal], [])];
  }

  /** Waits for the latest step, and reads its metrics. */
  async metrics({ weight, lr }: Submitted): Promise<Metrics> {
    const { grad_norm, skipped_steps, loss_scale, ...sums } = await this.#meter.read();
    const means = metricsOf(this.task, Object.entries(sums), weight);
    const optional = { ...(this.lossScale && { loss_scale }), ...(skipped_steps > 0 && { skipped_steps }) };
    return { ...means, grad_norm, learning_rate: lr, ...optional };
  }

  // The rest lets a run plan memory and tune kernels before the first step, on the largest batch that it can meet.

  graphs(): { gradients: readonly Node[]; update: readonly Node[] } {
    return {
      gradients: this.#gradientProgram.trace(this.#largest()).nodes,
      update: this.#updateProgram.trace([]).nodes,
    };
  }

  kernels(): Kernel[] {
    return [...this.#gradientProgram.kernels(this.#largest()), ...this.#updateProgram.kernels([])];
  }

  programs(): Program[] {
    const evaluation = [this.evaluator, this.#baseline].flatMap((each) => each?.programs() ?? []);
    return [this.#gradientProgram.build(this.#largest()).program, this.#updateProgram.build([]).program, ...evaluation];
  }

  /** After a change of kernel variants. The programs are built again when they are next needed. */
  discardPrograms(): void {
    for (const each of [this.#gradientProgram, this.#updateProgram, this.evaluator, this.#baseline])
      each?.discardPrograms();
  }

  /** Frees all but the model and the optimizer. */
  dispose(): void {
    for (const each of [this.#gradientProgram, this.#updateProgram, this.evaluator, this.#baseline]) each?.dispose();
    this.#meter.dispose();
  }

  #largest(): Arguments {
    const rows = this.loader.dataset.largest(this.loader.batchSize);
    return this.#arguments({ rows, keys: new Uint32Array(rows.length), isPadding: false }, 1, { targetsPerRow: 1 });
  }
}
