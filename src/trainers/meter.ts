// Running sums on the GPU. Programs add to them, and the host reads them all in one transfer, only when it logs.

import { accumulate } from "../autograd/ops/effects.ts";
import { persistentZeros, writeValues } from "../autograd/parameters.ts";
import type { Tensor } from "../autograd/tensor.ts";
import type { Device } from "../gpu/device.ts";
import { ALIGNMENT } from "../gpu/storage.ts";

export type Metrics = Record<string, number>;

export class Meter {
  readonly #slots: Tensor;

  constructor(
    device: Device,
    private readonly names: readonly string[],
  ) {
    this.#slots = persistentZeros(device, "the metrics", [names.length, ALIGNMENT]);
  }

  /** Call it inside a compiled function. `isReal` is 1, or 0 for a batch of padding. */
  add(values: Record<string, Tensor>, isReal?: Tensor): void {
    for (const [name, value] of Object.entries(values)) {
      accumulate(this.#slots.view([], this.names.indexOf(name) * ALIGNMENT), isReal ? value.mul(isReal) : value);
    }
  }

  clear(): Promise<void> {
    return writeValues(this.#slots, new Float32Array(this.#slots.size));
  }

  dispose(): void {
    this.#slots.dispose();
  }

  /** The sums over all ranks. */
  async read(): Promise<Record<string, number>> {
    const values = await this.#slots.read();
    const sums = await this.#slots.device.ranks.sum(this.names.map((_, index) => values[index * ALIGNMENT]));
    return Object.fromEntries(this.names.map((name, index) => [name, sums[index]]));
  }
}
