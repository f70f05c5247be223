// Follows the optimizer's count of skipped steps, which the host sees only when it logs, and ends a run that is lost.

import { GpuError } from "../errors.ts";
import { onAllRanks } from "../gpu/ranks.ts";
import type { Metrics } from "./evaluator.ts";
import type { TrainEvent } from "./events.ts";

/** A run has diverged when this many steps in a row, or half of all its steps, have gradients that are not finite. */
const MOST_SKIPS = 20;

const BEYOND_F16 =
  "f16 holds numbers up to 65,504. Use --precision bf16, which has the range of f32, or try a lower --lr.";

export class SkipWatch {
  #inARow = 0;

  constructor(
    private step: number,
    private skipped: number,
    private readonly totalSteps: number,
  ) {}

  *check(step: number, { loss, skipped_steps: skipped = 0, loss_scale: scale }: Metrics): Generator<TrainEvent> {
    const isScaled = scale !== undefined;
    const fresh = skipped - this.skipped;
    this.#inARow = fresh === step - this.step ? this.#inARow + fresh : 0;
    if (fresh > 0 && this.skipped === 0) {
      const message = isScaled
        ? "A step overflowed f16, so it was skipped and the loss scale was halved. A few such steps are normal."
        : "A step's gradients were not finite, so it was skipped. See skipped_steps in the metrics.";
      yield { type: "note", message };
    }
    [this.step, this.skipped] = [step, skipped];

    const isStuck = this.#inARow >= Math.min(MOST_SKIPS, Math.ceil(this.totalSteps / 2));
    if (isStuck && !isScaled)
      fail(`The run has diverged: the gradients of the last ${this.#inARow} steps were not finite. Try a lower --lr.`);
    // Skipping is how a loss scale is found. But no scale helps a forward pass that overflows.
    if (isStuck && !Number.isFinite(loss))
      fail(
        `The run has diverged: its loss is not finite, and its last ${this.#inARow} steps were skipped.\n${BEYOND_F16}`,
      );
    if (scale && scale < 1)
      fail(`The loss scale has collapsed: the gradients overflow even when unscaled.\n${BEYOND_F16}`);
    if (skipped === this.totalSteps)
      yield { type: "note", message: "The run ended before a loss scale was found, so no weight has changed." };
  }
}

function fail(message: string): never {
  throw onAllRanks(new GpuError(message));
}
