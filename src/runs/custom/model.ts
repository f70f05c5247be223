// The model of a task that a user wrote: any module, with its weights named by their paths in it.

import type { Tensor } from "../../autograd/tensor.ts";
import type { Device } from "../../gpu/device.ts";
import { bytesOf } from "../../gpu/distributed/collective.ts";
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
import { described, OTHER_COPY, type TrainingTask, type UserCode } from "./definition.ts";
import { type Probe, refuseMeans } from "./trials.ts";
import { holds, weightsOf } from "./weights.ts";

export class CustomModel extends StoredModel {
  readonly module: Module;
  readonly weights: readonly NamedTensor[];
  readonly trained: readonly NamedTensor[];

  constructor(
    private readonly code: UserCode,
    device: Device,
    seed: number,
    private readonly probe?: Probe,
  ) {
    super(device);
    seedLayers(device, seed);
    const module: unknown = code.callNow("model()", (task) => (task as TrainingTask).model(device, { seed }));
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
    if (this.probe) await refuseMeans(this.code, this, this.probe);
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
}
