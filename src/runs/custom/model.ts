// A task's own model on a device, with its batches and its sums checked on their way to the loop.

import { Compiler, listTensors, type Tensors } from "../../autograd/compile.ts";
import { nodesFor } from "../../autograd/graph.ts";
import { isRecording, Tensor, withRecording } from "../../autograd/tensor.ts";
import { InputError } from "../../errors.ts";
import type { Device } from "../../gpu/device.ts";
import { bytesOf } from "../../gpu/distributed/collective.ts";
import { onAllRanks } from "../../gpu/distributed/ranks.ts";
import { Persistent } from "../../gpu/storage.ts";
import { writePersistent } from "../../gpu/transfer.ts";
import { saveTensors } from "../../hf/weights.ts";
import type { FolderContent } from "../../io/folders.ts";
import type { FloatDtype } from "../../io/safetensors.ts";
import type { Store } from "../../io/store.ts";
import { WEIGHTS_FILE } from "../../io/weight-files.ts";
import { seedLayers } from "../../nn/init.ts";
import { Module } from "../../nn/module.ts";
import type { NamedTensor } from "../../nn/named-tensor.ts";
import type { Model, Network } from "../../trainers/model.ts";
import { type Definition, described, OTHER_COPY } from "./definition.ts";
import { holds, loadWeightsOn, weightsOf } from "./weights.ts";

/** What a line of metrics.jsonl has already. */
const TAKEN = /^(step|grad_norm|skipped_steps|loss_scale|learning_rate|tokens_per_second|eval_.*)$/;

export class OwnModel implements Model, Network {
  readonly network = this;
  readonly module: Module;
  readonly weights: readonly NamedTensor[];
  readonly trained: readonly NamedTensor[];

  /** `probe` is a row on which to try the loss, if a batch can hold two. */
  constructor(
    private readonly definition: Definition,
    readonly device: Device,
    seed: number,
    private readonly probe?: unknown,
  ) {
    seedLayers(device, seed);
    const module: unknown = definition.callNow("model()", (task) => task.model(device, { seed }));
    if (!(module instanceof Module)) {
      const isLookalike = typeof Object(module).frozenMatrices === "function";
      throw definition.refuse(
        isLookalike ? OTHER_COPY : `must give an nn.Module, not ${described(module)}.`,
        "model()",
      );
    }
    this.module = module;
    this.weights = weightsOf(module);
    const regions = definition.callNow("parameters()", () => module.parameters().map(({ region }) => region));
    this.trained = this.weights.filter((weight) => regions.some((region) => holds(weight, region)));
    if (this.trained.length === 0) definition.refuse("has no parameters in its properties to train.", "the model");
  }

  parameters(): Tensor[] {
    return this.trained.flatMap(({ pieces }) =>
      pieces.map((piece) => Object.assign(piece.view(piece.shape), { needsGradient: true })),
    );
  }

  frozenMatrices(): Tensor[] {
    const frozen = this.weights.filter((weight) => weight.shape.length === 2 && !this.trained.includes(weight));
    return frozen.flatMap(({ pieces }) => pieces);
  }

  batch(rows: readonly unknown[], rowKeys?: readonly number[]): Tensors {
    const keys = rowKeys && Uint32Array.from(rowKeys);
    const batch = this.definition.callNow("batch()", (task) => task.batch(this.device, [...rows], { keys }));
    try {
      if (listTensors(batch).length > 0) return batch;
    } catch (error) {
      if (!(error instanceof InputError)) throw error;
    }
    const rule = "must give only tensors, alone or in arrays and objects";
    return this.definition.refuse(`${rule}, not ${described(batch)}. Make each with tensor().`, "batch()");
  }

  sums(batch: Tensors): Record<string, Tensor> {
    const refuse = (problem: string): never => this.definition.refuse(problem, "loss()");
    const result = this.definition.callNow("loss()", (task) => task.loss(this.module, batch));
    const sums = result instanceof Tensor ? { loss: result } : result;
    if (!(sums?.loss instanceof Tensor)) refuse(`must give a tensor or { loss }, not ${described(result)}.`);
    for (const [name, sum] of Object.entries(sums)) {
      if (!(sum instanceof Tensor) || sum.dtype !== "f32") refuse(`gave ${name}, which is not a tensor of f32.`);
      if (sum.size !== 1)
        refuse(`gave ${name} in the shape [${sum.shape}], where one number is needed. Take its sum().`);
      if (TAKEN.test(name) || !/^[a-z]/i.test(name)) refuse(`cannot call a metric "${name}". Choose another name.`);
    }
    if (isRecording() && !sums.loss.needsGradient) refuse("does not depend on any parameter.");
    const read = nodesFor(Object.values(sums)).flatMap(({ inputs }) => inputs);
    const stray = read.find(
      ({ region }) => region.storage instanceof Persistent && !this.weights.some((weight) => holds(weight, region)),
    );
    if (stray) {
      refuse(
        `uses a parameter of shape [${stray.shape}] that is in none of the model's properties, ` +
          "so it would be neither trained nor saved. Private fields and Maps are not searched.",
      );
    }
    const { loss, ...others } = sums;
    return { loss, ...others };
  }

  async prepare(): Promise<void> {
    if (this.device.ranks.size > 1) await this.#shareFirstWeights();
    if (this.probe !== undefined) await this.#refuseMeans();
  }

  restore(store: Store, folder: string, signal?: AbortSignal): Promise<void> {
    return loadWeightsOn(store, this.module, folder, signal);
  }

  files(dtype: FloatDtype): FolderContent {
    return { [WEIGHTS_FILE]: saveTensors(this.weights, dtype) };
  }

  /** They may come from Math.random, so every rank takes the first one's. Under ZeRO 3 it keeps only its share. */
  async #shareFirstWeights(): Promise<void> {
    const { ranks } = this.device;
    const blocks = new Set(
      this.weights.flatMap(({ pieces }) => pieces.map(({ region }) => region.storage as Persistent)),
    );
    for (const block of blocks) {
      for (const [offset, initializer] of block.initializers) {
        const values = await ranks.together(async () => this.definition.call("model()", () => initializer().slice()));
        await ranks.inTurn((collective) => collective.broadcast(bytesOf(values), 0));
        block.initializers.delete(offset);
        await writePersistent(block, offset, values);
      }
    }
  }

  /** A mean would train, and differently on each count of GPUs. It shows in that a row twice gives no more than once. */
  async #refuseMeans(): Promise<void> {
    const program = new Compiler((batch: Tensors) => withRecording(false, () => this.sums(batch)));
    const measure = async (rows: unknown[]): Promise<Map<string, number>> => {
      const values = new Map<string, number>();
      for (const [name, sum] of Object.entries(await program.run([this.batch(rows)])))
        values.set(name, await sum.item());
      return values;
    };
    try {
      const [once, twice] = [await measure([this.probe]), await measure([this.probe, this.probe])];
      const own = [...once].find(([name, value]) => Math.abs(Number(twice.get(name)) - value) < 1e-4 * Math.abs(value));
      const [mean] = await this.device.ranks.gather(own?.[0]);
      if (!mean) return;
      throw onAllRanks(
        new InputError(
          `${this.definition.name}: loss() gives ${mean} as a mean, where the sum over the batch is needed.\n` +
            "Use sum(), or multiply the mean by the count of rows. The run divides by the count of the whole step.",
        ),
      );
    } finally {
      program.dispose();
    }
  }
}
