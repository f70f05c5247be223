// The model of a task that a user wrote: any module, with its weights named by their paths in it.

import { Compiler, type Tensors } from "../../autograd/compile.ts";
import { type Tensor, withRecording } from "../../autograd/tensor.ts";
import { InputError } from "../../errors.ts";
import type { Device } from "../../gpu/device.ts";
import { bytesOf } from "../../gpu/distributed/collective.ts";
import { onAllRanks } from "../../gpu/distributed/ranks.ts";
import type { Persistent } from "../../gpu/storage.ts";
import { writePersistent } from "../../gpu/transfer.ts";
import { StoredModel } from "../../hf/stored-model.ts";
import { saveTensors } from "../../hf/weights.ts";
import type { FolderContent } from "../../io/folders.ts";
import type { FloatDtype } from "../../io/safetensors.ts";
import { WEIGHTS_FILE } from "../../io/weight-files.ts";
import { seedLayers } from "../../nn/init.ts";
import { Module } from "../../nn/module.ts";
import type { NamedTensor } from "../../nn/named-tensor.ts";
import { sumsOf, type Task } from "../../trainers/task.ts";
import { described, OTHER_COPY, type UserCode } from "./definition.ts";
import { holds, weightsOf } from "./weights.ts";

export class CustomModel extends StoredModel {
  readonly module: Module;
  readonly weights: readonly NamedTensor[];
  readonly trained: readonly NamedTensor[];

  /** `probe` has a row on which to try the loss, if a batch can hold two. */
  constructor(
    private readonly code: UserCode,
    device: Device,
    seed: number,
    private readonly probe?: { task: Task; row: unknown },
  ) {
    super(device);
    seedLayers(device, seed);
    const module: unknown = code.callNow("model()", (task) => task.model(device, { seed }));
    if (!(module instanceof Module)) {
      const isLookalike = typeof Object(module).frozenMatrices === "function";
      throw code.refuse(isLookalike ? OTHER_COPY : `must give an nn.Module, not ${described(module)}.`, "model()");
    }
    this.module = module;
    this.weights = weightsOf(module);
    const regions = code.callNow("parameters()", () => module.parameters().map(({ region }) => region));
    this.trained = this.weights.filter((weight) => regions.some((region) => holds(weight, region)));
    if (this.trained.length === 0) code.refuse("has no parameters in its properties to train.", "the model");
  }

  override parameters(): Tensor[] {
    return this.trained.flatMap(({ pieces }) =>
      pieces.map((piece) => Object.assign(piece.view(piece.shape), { needsGradient: true })),
    );
  }

  override frozenMatrices(): Tensor[] {
    const frozen = this.weights.filter((weight) => weight.shape.length === 2 && !this.trained.includes(weight));
    return frozen.flatMap(({ pieces }) => pieces);
  }

  override async prepare(): Promise<void> {
    if (this.device.ranks.size > 1) await this.#shareInitialWeights();
    if (this.probe) await this.#refuseMeans(this.probe.task, this.probe.row);
  }

  files(dtype: FloatDtype): FolderContent {
    return { [WEIGHTS_FILE]: saveTensors(this.weights, dtype) };
  }

  /** They may come from Math.random, so every rank takes rank 0's. Under ZeRO 3 it keeps only its shard. */
  async #shareInitialWeights(): Promise<void> {
    const { ranks } = this.device;
    const blocks = new Set(
      this.weights.flatMap(({ pieces }) => pieces.map(({ region }) => region.storage as Persistent)),
    );
    for (const block of blocks) {
      for (const [offset, initializer] of block.initializers) {
        const values = await ranks.together(async () => this.code.call("model()", () => initializer().slice()));
        await ranks.inTurn((collective) => collective.broadcast(bytesOf(values), 0));
        block.initializers.delete(offset);
        await writePersistent(block, offset, values);
      }
    }
  }

  /** A mean would train, and differently on each count of GPUs. It shows in that a row twice gives no more than once. */
  async #refuseMeans(task: Task, row: unknown): Promise<void> {
    const { module, device } = this;
    const program = new Compiler((batch: Tensors) => withRecording(false, () => sumsOf(task, module, batch)));
    const measure = async (rows: unknown[]): Promise<Map<string, number>> => {
      const values = new Map<string, number>();
      for (const [name, sum] of Object.entries(
        await program.run([task.batch(device, rows, { model: module, batchSize: 2 })]),
      ))
        values.set(name, await sum.item());
      return values;
    };
    try {
      const [once, twice] = [await measure([row]), await measure([row, row])];
      const own = [...once].find(([name, value]) => Math.abs(Number(twice.get(name)) - value) < 1e-4 * Math.abs(value));
      const [mean] = await this.device.ranks.gather(own?.[0]);
      if (!mean) return;
      throw onAllRanks(
        new InputError(
          `${this.code.name}: loss() gives ${mean} as a mean, where the sum over the batch is needed.\n` +
            "Use sum(), or multiply the mean by the count of rows. The run divides by the count of the whole step.",
        ),
      );
    } finally {
      program.dispose();
    }
  }
}
