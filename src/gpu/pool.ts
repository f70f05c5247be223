// The buffers behind the memory plans' slots. All programs of a device share them, since only one runs at a time.

import { type Device, perDevice } from "./device.ts";
import { type Plan, sharedSlots } from "./plan.ts";
import { createStorageBuffer, ELEMENT_BYTES } from "./storage.ts";

class Pool {
  /** Incremented when a buffer is replaced, which makes every program's bind groups stale. */
  generation = 0;
  readonly #plans = new Set<Plan>();
  readonly #buffers: (GPUBuffer | undefined)[] = [];
  #sizes: number[] = [];

  constructor(private readonly device: Device) {}

  join(plan: Plan): void {
    this.#plans.add(plan);
    this.#resize();
  }

  leave(plan: Plan): void {
    if (this.#plans.delete(plan)) this.#resize();
  }

  /** Call inside `device.guard`. */
  buffer(slot: number): GPUBuffer {
    this.#buffers[slot] ??= createStorageBuffer(this.device, "pool", this.#sizes[slot]);
    return this.#buffers[slot];
  }

  /** Frees the buffers whose size has changed. Their replacements are allocated on first use. */
  #resize(): void {
    this.#sizes = sharedSlots(this.#plans);
    this.#buffers.forEach((buffer, slot) => {
      if (!buffer || buffer.size === this.#sizes[slot] * ELEMENT_BYTES) return;
      this.device.destroyBuffer(buffer);
      this.#buffers[slot] = undefined;
      this.generation++;
    });
  }
}

export const poolOf = perDevice((device) => new Pool(device));
