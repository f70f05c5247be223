// A task's metrics over a whole data set, each row counted once.

import { Compiler, type Tensors } from "../autograd/compile.ts";
import { withRecording } from "../autograd/tensor.ts";
import type { Program } from "../gpu/program.ts";
import type { Decoder } from "../models/decoder.ts";
import { Meter } from "./meter.ts";
import type { Rows, Task } from "./task.ts";

export type Metrics = Record<string, number>;

/** The sums move to the host this often, which keeps them exact and lets a stop be prompt. */
const BATCHES_PER_READ = 4;

export function inGroups<T>(items: readonly T[], size: number): T[][] {
  return Array.from({ length: Math.ceil(items.length / size) }, (_, group) =>
    items.slice(group * size, (group + 1) * size),
  );
}

export class Evaluator {
  readonly #meter: Meter;
  readonly #score: Compiler<[Tensors], void>;

  constructor(
    private readonly model: Decoder,
    private readonly task: Task,
    private readonly capacity: number,
  ) {
    this.#meter = new Meter(model.device, task.metrics);
    this.#score = new Compiler((batch: Tensors) =>
      withRecording(false, () => this.#meter.add(task.sums(model, batch))),
    );
  }

  program(rows: Rows<unknown>): Program {
    return this.#score.build([this.#batch(rows.largest(this.capacity))]).program;
  }

  /** The names start with "eval_". Undefined if it was stopped. */
  async evaluate(rows: Rows<unknown>, signal?: AbortSignal): Promise<Metrics | undefined> {
    const sums = new Map<string, number>();
    let weight = 0;
    for (let first = 0; first < rows.length; first += BATCHES_PER_READ * this.capacity) {
      if (signal?.aborted) return undefined;
      const length = Math.min(BATCHES_PER_READ * this.capacity, rows.length - first);
      const taken = await Promise.all(Array.from({ length }, (_, i) => rows.read(first + i)));
      for (const row of taken) weight += this.task.measure(row).weight;
      await this.#meter.clear();
      for (const group of inGroups(taken, this.capacity)) await this.#score.run([this.#batch(group)]);
      for (const [name, sum] of Object.entries(await this.#meter.read())) sums.set(name, (sums.get(name) ?? 0) + sum);
    }
    return Object.fromEntries([...sums].map(([name, sum]) => [`eval_${name}`, sum / weight]));
  }

  dispose(): void {
    this.#score.dispose();
    this.#meter.dispose();
  }

  #batch(rows: readonly unknown[]): Tensors {
    return this.task.batch(this.model, rows, { capacity: this.capacity });
  }
}
