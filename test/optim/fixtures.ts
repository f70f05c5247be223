import { onTestFinished, vi } from "vitest";
import { openSafetensors } from "../../src/io/safetensors.ts";
import type { Store } from "../../src/io/store.ts";
import { gradientTensors } from "../../src/runs/optimizer-state.ts";
import { Trainer } from "../../src/trainers/loop.ts";

/** Until the test ends, the last rank's gradients overflow in these steps, which count from 1. */
export function spoilStep(...steps: number[]): void {
  const { step } = Trainer.prototype;
  const spy = vi.spyOn(Trainer.prototype, "step").mockImplementation(async function (this: Trainer, done, rows) {
    const { ranks } = this.device;
    if (steps.includes(done + 1) && ranks.rank === ranks.size - 1) {
      for (const { pieces } of gradientTensors(this))
        await pieces[0].write(new Float32Array(pieces[0].size).fill(Number.POSITIVE_INFINITY));
    }
    return step.call(this, done, rows);
  });
  onTestFinished(() => spy.mockRestore());
}

export async function tensorsIn(store: Store, path: string): Promise<Record<string, number[]>> {
  const file = await openSafetensors(await store.open(path));
  const entries = [...file.tensors.keys()].map(async (name) => [name, [...(await file.readFloats(name))]]);
  return Object.fromEntries(await Promise.all(entries));
}
