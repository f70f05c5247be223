// A task's metrics over a whole data set, each row counted once.

import { Compiler, type Tensors } from "../autograd/compile.ts";
import { tensor } from "../autograd/create.ts";
import { type Tensor, withRecording } from "../autograd/tensor.ts";
import type { Program } from "../gpu/program.ts";
import { deal, inGroups } from "./data-loader.ts";
import { Meter } from "./meter.ts";
import type { Judge, Rows, Task } from "./task.ts";
import type { Network } from "./model.ts";

export type Metrics = Record<string, number>;

/** The sums move to the host this often, which keeps them exact and lets a stop be prompt. */
const BATCHES_PER_READ = 4;

export class Evaluator {
  readonly #meter: Meter;
  readonly #judge: Judge<unknown> | undefined;
  readonly #score: Compiler<[batch: Tensors, real: Tensor], void>;

  constructor(
    private readonly model: Network,
    private readonly task: Task<unknown, Tensors, Network>,
    private readonly capacity: number,
  ) {
    this.#meter = new Meter(model.device, task.metrics);
    this.#judge = task.judge?.(model);
    this.#score = new Compiler((batch: Tensors, real: Tensor) =>
      withRecording(false, () => this.#meter.add(task.sums(model, batch), real)),
    );
  }

  program(rows: Rows<unknown>): Program {
    return this.#score.build(this.#arguments(rows.largest(this.capacity), 1)).program;
  }

  /** The names start with "eval_". Undefined if it was stopped. */
  async evaluate(rows: Rows<unknown>, signal?: AbortSignal): Promise<Metrics | undefined> {
    const sums = new Map<string, number>();
    const { ranks } = this.model.device;
    const rowsPerRead = BATCHES_PER_READ * this.capacity * ranks.size;
    const { rates = [] } = this.task;
    const tallies = rates.map(() => [0, 0]);
    let ownWeight = 0;
    for (let first = 0; first < rows.length; first += rowsPerRead) {
      if (await ranks.anyAborted(signal)) return undefined;
      const indices = Array.from({ length: Math.min(rowsPerRead, rows.length - first) }, (_, i) => first + i);
      await this.#meter.clear();
      for (const own of deal(inGroups(indices, this.capacity), ranks)) {
        const taken = await Promise.all((own ?? [first]).map((index) => rows.read(index)));
        if (own) for (const row of taken) ownWeight += this.task.measure(row).weight;
        await this.#score.run(this.#arguments(taken, own ? 1 : 0, rows.scoredTokens / rows.length));
        const counts = await this.#judge?.count(taken);
        for (const [at, name] of rates.entries())
          for (const pair of (own && counts?.[name]) || [])
            tallies[at] = tallies[at].map((sum, side) => sum + pair[side]);
      }
      for (const [name, sum] of Object.entries(await this.#meter.read())) sums.set(name, (sums.get(name) ?? 0) + sum);
    }
    const [weight, ...totals] = await ranks.sum([ownWeight, ...tallies.flat()]);
    return Object.fromEntries([
      ...[...sums].map(([name, sum]) => [`eval_${name}`, sum / weight]),
      ...rates.map((name, at) => [`eval_${name}`, totals[2 * at] / Math.max(1, totals[2 * at + 1])]),
    ]);
  }

  discardPrograms(): void {
    this.#score.dispose();
  }

  dispose(): void {
    this.#score.dispose();
    this.#meter.dispose();
    this.#judge?.dispose();
  }

  #arguments(rows: readonly unknown[], real: number, scoredPerRow?: number): [Tensors, Tensor] {
    const batch = this.task.batch(this.model, rows, { capacity: this.capacity, scoredPerRow });
    return [batch, tensor(this.model.device, [real], [])];
  }
}
