// A job on a device. A step is two programs: one adds a micro-batch's gradients into the optimizer's buffers and runs
// once for each micro-batch, and then the other applies them.

import { backward } from "../autograd/backward.ts";
import { Compiler, pacer, type Tensors } from "../autograd/compile.ts";
import { tensor } from "../autograd/create.ts";
import { collectEffects, describeGraph, type Node, nodesFor } from "../autograd/graph.ts";
import type { Tensor } from "../autograd/tensor.ts";
import type { Device } from "../gpu/device.ts";
import { planningDevice } from "../gpu/device.ts";
import { shardOverRanks } from "../gpu/distributed/shards.ts";
import type { Kernel } from "../gpu/kernel.ts";
import type { Program } from "../gpu/program.ts";
import { shareDevice } from "../gpu/transfer.ts";
import { Checksum } from "../io/checksum.ts";
import { ADAM_STATE } from "../kernels/adamw.ts";
import type { NamedTensor } from "../nn/named-tensor.ts";
import { AdamW } from "../optim/adamw.ts";
import { LossScale } from "../optim/loss-scale.ts";
import { Muon } from "../optim/muon.ts";
import { learningRate } from "../optim/schedules.ts";
import { hash32 } from "../random.ts";
import type { Job } from "../runs/setup.ts";
import { deal, inGroups } from "./data-loader.ts";
import { Evaluator, type Metrics } from "./evaluate.ts";
import { hiddenMatrices } from "./hidden-matrices.ts";
import { Meter } from "./meter.ts";
import type { Model, Network } from "./model.ts";

/** What the host knows of a step as soon as it is submitted. */
export interface Submitted {
  readonly tokens: number;
  readonly weight: number;
  readonly lr: number;
}

/** A batch, what its loss is multiplied by, and whether it is real (1) or filler (0). */
type Arguments = [batch: Tensors, scale: Tensor, real: Tensor];

/** Its name among the optimizer's tensors. */
export const LOSS_SCALE = "loss_scale";

export class Trainer<M extends Model = Model> {
  readonly model: M;
  readonly evaluator: Evaluator;
  readonly #optimizer: AdamW;
  readonly #lossScale: LossScale | undefined;
  readonly #meter: Meter;
  readonly #gradients: Compiler<Arguments, void>;
  readonly #update: Compiler<[], void>;
  readonly #pace = pacer();
  #isLastRound = true;

  constructor(
    readonly job: Job<M>,
    readonly device: Device,
  ) {
    const { config, task } = job;
    const { adamBeta1: beta1, adamBeta2: beta2, adamEps: eps, weightDecay, gradClip } = config;
    shareDevice(device, job.ranks, { zero: config.zero, bf16: config.gradDtype === "bf16" });
    device.precision = config.precision;
    this.model = job.makeModel(device);
    const model = this.model.network;
    if (device.sharing.zero === 3) for (const { region } of model.frozenMatrices()) shardOverRanks(region);
    const lossScale = device.precision === "f16" ? new LossScale(device) : undefined;
    const muon = config.optimizer === "muon" ? new Muon(hiddenMatrices(this.model, forwardOf(job, model))) : undefined;
    const optimizer = new AdamW(model.parameters(), { beta1, beta2, eps, weightDecay, gradClip }, { lossScale, muon });
    const meter = new Meter(device, [...task.metrics, "grad_norm", "skipped_steps", "loss_scale"]);
    this.#gradients = new Compiler((...[batch, scale, real]: Arguments) => {
      const sums = task.sums(model, batch);
      meter.add(sums, real);
      optimizer.accumulate(backward(sums.loss, lossScale ? scale.mul(lossScale.value) : scale));
      optimizer.exchange(() => this.#isLastRound);
    });
    this.#update = new Compiler(() => {
      // Every rank has the same, and the meter sums over ranks.
      const reports = job.ranks.rank === 0;
      if (reports && lossScale) meter.add({ loss_scale: lossScale.value });
      optimizer.step();
      if (reports) meter.add({ grad_norm: optimizer.gradNorm, skipped_steps: optimizer.skippedSteps });
    }, "f32");
    [this.#optimizer, this.#lossScale, this.#meter] = [optimizer, lossScale, meter];
    this.evaluator = new Evaluator(model, task, config.evalBatchSize ?? job.capacity);
  }

  /** Submits the step that follows `done` others. `rows` is what `rowsOfStep` gives. */
  async step(done: number, rows: readonly unknown[]): Promise<Submitted> {
    const { config, task, schedule, ranks, capacity } = this.job;
    const rounds = deal(inGroups([...rows.keys()], capacity), ranks);
    const sizes = rounds.flatMap((places = []) => places.map((place) => task.measure(rows[place])));
    const total = (of: "tokens" | "scored" | "weight"): number => sizes.reduce((sum, size) => sum + size[of], 0);
    const [tokens, scored, weight] = await ranks.sum([total("tokens"), total("scored"), total("weight")]);

    await this.#meter.clear();
    for (const [round, own] of rounds.entries()) {
      const places = own ?? [0];
      const keys = places.map((place) => hash32(config.seed, done, place));
      this.#isLastRound = round === rounds.length - 1;
      await this.#gradients.run(
        this.#arguments(
          places.map((place) => rows[place]),
          keys,
          own ? weight : Infinity,
          scored / rows.length,
        ),
      );
    }
    const lr = learningRate(schedule, done);
    this.#optimizer.lr = lr;
    await this.#update.run([]);
    await this.#pace(this.device);
    return { tokens, weight, lr };
  }

  /** Waits for the latest step, and reads what it measured. */
  async metrics({ weight, lr }: Submitted): Promise<Metrics> {
    const { grad_norm, skipped_steps, loss_scale, ...sums } = await this.#meter.read();
    const means = Object.fromEntries(Object.entries(sums).map(([name, sum]) => [name, sum / weight]));
    const optional = { ...(this.#lossScale && { loss_scale }), ...(skipped_steps > 0 && { skipped_steps }) };
    return { ...means, grad_norm, learning_rate: lr, ...optional };
  }

  /** Since the run's first step. */
  async skippedSteps(): Promise<number> {
    return (await this.#optimizer.state.read())[ADAM_STATE.indexOf("skippedSteps")];
  }

  /** The loss is divided by the weight of the whole step, so it does not matter how the step is cut up. For filler that is infinite. */
  #arguments(rows: readonly unknown[], rowKeys: readonly number[], stepWeight: number, scoredPerRow = 1): Arguments {
    const [{ task, capacity }, isFiller] = [this.job, stepWeight === Infinity];
    const batch = task.batch(this.model.network, rows, { capacity, rowKeys, isFiller, scoredPerRow });
    const scalar = (value: number): Tensor => tensor(this.device, [value], []);
    return [batch, scalar(1 / stepWeight), scalar(isFiller ? 0 : 1)];
  }

  #largest(): Arguments {
    const rows = this.job.train.largest(this.job.capacity);
    return this.#arguments(
      rows,
      rows.map(() => 0),
      1,
    );
  }

  /** The two programs as they are traced, at their largest. */
  graphs(): { gradients: readonly Node[]; update: readonly Node[] } {
    return { gradients: this.#gradients.trace(this.#largest()).nodes, update: this.#update.trace([]).nodes };
  }

  /** For the tuner, which must choose before any program is built. */
  kernels(): Kernel[] {
    return [...this.#gradients.kernels(this.#largest()), ...this.#update.kernels([])];
  }

  /** The programs at their largest. */
  programs(): Program[] {
    const { validation } = this.job;
    const evaluation = validation ? [this.evaluator.program(validation)] : [];
    return [this.#gradients.build(this.#largest()).program, this.#update.build([]).program, ...evaluation];
  }

  /** After a change of kernel variants. The programs are built again when they are next needed. */
  discardPrograms(): void {
    for (const compiler of [this.#gradients, this.#update]) compiler.dispose();
    this.evaluator.discardPrograms();
  }

  /** Where each trained weight's gradient is added up, under that weight's name. */
  gradientTensors(): NamedTensor[] {
    return this.model.trained.map((weight) => ({
      ...weight,
      pieces: weight.pieces.flatMap((piece) => this.#optimizer.mirror(piece, "gradients") ?? []),
    }));
  }

  /** The optimizer's whole state, with each moment under its weight's name. */
  optimizerTensors(): NamedTensor[] {
    const states = Object.entries({ state: this.#optimizer.state, [LOSS_SCALE]: this.#lossScale?.state }).flatMap(
      ([name, state]) => (state ? [{ name, shape: state.shape, pieces: [state] }] : []),
    );
    const moments = this.model.trained.flatMap(({ name, shape, pieces }) =>
      (["means", "squares"] as const).flatMap((buffer) => {
        const mirrors = pieces.flatMap((piece) => this.#optimizer.mirror(piece, buffer) ?? []);
        return mirrors.length > 0 ? [{ name: `${name}.${buffer}`, shape, pieces: mirrors }] : [];
      }),
    );
    return [...states, ...moments];
  }
}

/** The forward graph for one row. */
function forwardOf({ task, train }: Job, model: Network): Node[] {
  const batch = task.batch(model, train.largest(1), { capacity: 1, rowKeys: [0] });
  return nodesFor([collectEffects(() => task.sums(model, batch)).result.loss]);
}

/** A hash of the forward graph. It is the same on every adapter, and at every batch size. */
export function graphHash(job: Job): string {
  return new Checksum().update(describeGraph(forwardOf(job, job.makeModel(planningDevice()).network))).hex();
}
