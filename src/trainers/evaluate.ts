// Evaluation: a task's metrics over a whole data set, with no gradients. Each row counts once, on any number of ranks.

import { Compiler, type Tensors } from "../autograd/compile.ts";
import { tensor } from "../autograd/create.ts";
import { type Tensor, withRecording } from "../autograd/tensor.ts";
import type { Program } from "../gpu/program.ts";
import { hash32 } from "../random.ts";
import { shareOf } from "./data-loader.ts";
import { Meter, type Metrics } from "./meter.ts";
import { type Model, traceForward } from "./model.ts";
import { type Dataset, metricsOf, rollOut, sizeOfRows, sumsOf, type Task } from "./task.ts";

/** The sums move to the host this often, which keeps them exact and lets a stop be prompt. */
const BATCHES_PER_READ = 4;

export class Evaluator {
  readonly #meter: Meter;
  readonly #baseline: Evaluator | undefined;
  readonly #forward: Compiler<[batch: Tensors, isReal: Tensor], void>;

  /** `names` are those of the task's sums. */
  constructor(
    private readonly model: Model,
    private readonly task: Task,
    private readonly data: Dataset,
    private readonly batchSize: number,
    names = traceForward(model, task, data).names,
  ) {
    this.#meter = new Meter(model.device, names);
    this.#baseline = task.baseline && new Evaluator(model, task.baseline, data, batchSize);
    this.#forward = new Compiler((batch: Tensors, isReal: Tensor) =>
      withRecording(false, () => this.#meter.add(sumsOf(task, model.module, batch), isReal)),
    );
  }

  /** The metrics' names start with "eval_". Undefined if it was stopped. `subset` has indices into the data. */
  async evaluate(signal?: AbortSignal, subset = [...Array(this.data.length).keys()]): Promise<Metrics | undefined> {
    const { model, task, data, batchSize } = this;
    const { ranks } = model.device;
    const baseline = (await this.#baseline?.evaluate(signal, subset))?.eval_loss;
    const sums = new Map<string, number>();
    const ratios = (task.hostMetrics?.names ?? []).map((name) => ({ name, numerator: 0, denominator: 0 }));
    let ownWeight = 0;
    const rowsPerRead = BATCHES_PER_READ * batchSize * ranks.size;
    for (let first = 0; first < subset.length; first += rowsPerRead) {
      if (await ranks.anyAborted(signal)) return undefined;
      const indices = subset.slice(first, first + rowsPerRead);
      await this.#meter.clear();
      for (const own of shareOf(indices, batchSize, ranks)) {
        // A rank with no rows left repeats one that does not count, since the others wait in their collectives.
        const read = await Promise.all((own ?? [indices[0]]).map((index) => data.read(index)));
        // A row has the same seed in every evaluation, so that a change in the metrics is the model's.
        const batch = { rows: read, keys: Uint32Array.from(own ?? [], (index) => hash32(index)), isPadding: !own };
        const rows = task.rollout ? await ranks.together(() => rollOut(task, model.module, batch)) : read;
        await this.#forward.run(this.#arguments(rows, !own, baseline));
        const counts = await task.hostMetrics?.count(model.module, rows);
        if (!own) continue;
        ownWeight += sizeOfRows(task, rows).weight;
        for (const ratio of ratios) {
          const [numerator, denominator] = counts?.[ratio.name] ?? [Number.NaN, Number.NaN];
          ratio.numerator += numerator;
          ratio.denominator += denominator;
        }
      }
      for (const [name, sum] of Object.entries(await this.#meter.read())) sums.set(name, (sums.get(name) ?? 0) + sum);
    }

    const [weight] = await ranks.sum([ownWeight]);
    const means = Object.entries(metricsOf(task, [...sums], weight));
    const metrics = Object.fromEntries(means.map(([name, mean]) => [`eval_${name}`, mean]));
    for (const ratio of ratios) {
      const [numerator, denominator] = await ranks.sum([ratio.numerator, ratio.denominator]);
      metrics[`eval_${ratio.name}`] = numerator / (denominator || 1);
    }
    return metrics;
  }

  /** The programs for the largest batch. */
  programs(): Program[] {
    const { program } = this.#forward.build(this.#arguments(this.data.largest(this.batchSize), false));
    return [program, ...(this.#baseline?.programs() ?? [])];
  }

  discardPrograms(): void {
    this.#forward.discardPrograms();
    this.#baseline?.discardPrograms();
  }

  dispose(): void {
    this.#forward.dispose();
    this.#meter.dispose();
    this.#baseline?.dispose();
  }

  #arguments(rows: unknown[], isPadding: boolean, baseline?: number): [Tensors, Tensor] {
    const { model, task, data, batchSize } = this;
    const targetsPerRow = task.rollout ? sizeOfRows(task, rows).targets / rows.length : data.targetTokens / data.length;
    const context = { model: model.module, batchSize, isPadding, targetsPerRow, baseline };
    return [this.task.batch(model.device, rows, context), tensor(model.device, [isPadding ? 0 : 1], [])];
  }
}
