// Running sums on the GPU. Programs add to them, and the host reads them all in one transfer, only when it logs.

import { accumulate } from "../autograd/ops/effects.ts";
import { residentZeros, writeValues } from "../autograd/resident.ts";
import type { Tensor } from "../autograd/tensor.ts";
import type { Device } from "../gpu/device.ts";
import { ALIGNMENT } from "../gpu/storage.ts";

export class Meter {
  readonly #slots: Tensor;

  constructor(
    device: Device,
    private readonly names: readonly string[],
  ) {
    this.#slots = residentZeros(device, "the metrics", [names.length, ALIGNMENT]);
  }

  /** Call it inside a compiled function. */
  add(values: Record<string, Tensor>): void {
    for (const [name, value] of Object.entries(values)) {
      accumulate(this.#slots.view([], this.names.indexOf(name) * ALIGNMENT), value);
    }
  }

  clear(): Promise<void> {
    return writeValues(this.#slots, new Float32Array(this.#slots.size));
  }

  dispose(): void {
    this.#slots.dispose();
  }

  async read(): Promise<Record<string, number>> {
    const values = await this.#slots.read();
    return Object.fromEntries(this.names.map((name, index) => [name, values[index * ALIGNMENT]]));
  }
}
