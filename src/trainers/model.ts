// A model is a module on a device, with a name for each weight. Making one takes no GPU memory, so it can be planned first.

import { collectEffects, type Node, nodesFor } from "../autograd/graph.ts";
import type { Tensor } from "../autograd/tensor.ts";
import type { Device } from "../gpu/device.ts";
import type { Module } from "../nn/module.ts";
import type { NamedTensor } from "../nn/named-tensor.ts";
import { type Dataset, sumsOf, type Task } from "./task.ts";

export abstract class Model<M extends Module = Module> {
  abstract readonly module: M;
  /** The state dict: every weight, frozen ones too. */
  abstract readonly weights: readonly NamedTensor[];
  /** The weights that training changes. */
  abstract readonly trained: readonly NamedTensor[];

  constructor(readonly device: Device) {}

  /** What the optimizer is given. */
  parameters(): Tensor[] {
    return this.module.parameters();
  }

  frozenMatrices(): Tensor[] {
    return this.module.frozenMatrices();
  }
}

/** Traces the forward pass on `count` rows, and runs nothing. Gives the loss's graph, and the names of the task's sums. */
export function traceForward(
  { module, device }: Model,
  task: Task,
  data: Dataset,
  count = 1,
): { nodes: Node[]; names: string[] } {
  const rows = data.largest(count);
  const batch = task.batch(device, rows, { model: module, batchSize: count, keys: new Uint32Array(rows.length) });
  const sums = collectEffects(() => sumsOf(task, module, batch)).result;
  return { nodes: nodesFor([sums.loss]), names: Object.keys(sums) };
}
