// Divergence: ends a run whose loss or gradients stay non-finite. This follows the loss and the count of skipped steps.
// The host sees them only at
// the steps that it reads. After a step that went wrong it reads every one, until one goes right.

import { GpuError } from "../../errors.ts";
import { onAllRanks } from "../../gpu/distributed/ranks.ts";
import type { Metrics } from "../../trainers/meter.ts";
import type { TrainEvent } from "../events.ts";

/** A run has diverged when this many steps in a row, or half of all its steps, are not finite. */
const MAX_SKIPS = 20;

const BEYOND_F16 =
  "f16 holds numbers up to 65,504. Use `precision: bf16`, which has the range of f32, or try a lower `lr`.";

/** Whether a step had a finite loss and finite gradients. If so, the weights that it started from were good. */
export function isFiniteStep({ loss, grad_norm }: Metrics): boolean {
  return Number.isFinite(loss) && Number.isFinite(grad_norm);
}

export function diverged(how: string): GpuError {
  return new GpuError(`The run has diverged: ${how}`, { reason: "diverged" });
}

/** The last update may have ruined the weights, or one validation row may overflow. So nothing is exported or removed. */
export function checkLastEvaluation({ eval_loss }: Metrics, checkpoint: string | undefined): void {
  if (Number.isFinite(eval_loss)) return;
  throw onAllRanks(
    new GpuError(
      "The last validation loss is not finite, so no model was exported. The fault is in the last update or in a " +
        `validation row.\nThe last weights are in ${checkpoint}, which \`model\` takes.`,
    ),
  );
}

export class DivergenceWatch {
  /** Of the steps up to the latest, how many in a row are known not to be finite. */
  #inARow = 0;
  /** The skips since the last step that was read and found finite. */
  #recentSkips = 0;
  #latest: Metrics = {};

  constructor(
    private step: number,
    private skipped: number,
    private readonly totalSteps: number,
  ) {}

  get isSuspect(): boolean {
    return this.#inARow > 0;
  }

  *check(step: number, metrics: Metrics): Generator<TrainEvent> {
    const { skipped_steps: skipped = 0, loss_scale: scale } = metrics;
    const newSkips = skipped - this.skipped;
    this.#inARow = isFiniteStep(metrics) ? 0 : this.#inARow + (newSkips === step - this.step ? newSkips : 1);
    this.#recentSkips = isFiniteStep(metrics) ? 0 : this.#recentSkips + newSkips;
    if (newSkips > 0 && this.skipped === 0) {
      const message =
        scale === undefined
          ? "A step's gradients were not finite, so it was skipped. See skipped_steps in the metrics."
          : "A step overflowed f16, so it was skipped and the loss scale was halved. A few such steps are normal.";
      yield { type: "note", message };
    }
    [this.step, this.skipped, this.#latest] = [step, skipped, metrics];

    if (this.#inARow >= Math.min(MAX_SKIPS, Math.ceil(this.totalSteps / 2))) this.#giveUp();
    if (scale && scale < 1) {
      const message = `The loss scale has collapsed: the gradients overflow even when unscaled.\n${BEYOND_F16}`;
      throw onAllRanks(new GpuError(message));
    }
    if (skipped === this.totalSteps)
      yield { type: "note", message: "The run ended before a loss scale was found, so no weight has changed." };
  }

  /** Before the result is written. There is no later step to wait for, so only a single skipped one is let pass. */
  checkEnd(): void {
    if (this.isSuspect && this.#recentSkips !== 1) this.#giveUp();
  }

  #giveUp(): void {
    const { loss, loss_scale } = this.#latest;
    if (!Number.isFinite(loss)) this.#fail(`at step ${this.step}, its loss is not finite.`);
    // Skipping is how a loss scale is found. But no scale helps a forward pass that overflows.
    if (loss_scale === undefined)
      this.#fail(`up to step ${this.step}, ${this.#recentSkips} steps had gradients that were not finite.`);
  }

  #fail(how: string): never {
    throw onAllRanks(
      diverged(this.#latest.loss_scale === undefined ? `${how} Try a lower \`lr\`.` : `${how}\n${BEYOND_F16}`),
    );
  }
}
