// Learning-rate schedules, as transformers and NeMo define them. The rate is a pure function of the step, so a resumed
// run has no scheduler state to restore.

export const SCHEDULES = ["constant", "linear", "cosine", "cosine_with_restarts", "noam"] as const;

export interface Schedule {
  readonly schedule: (typeof SCHEDULES)[number];
  /** The peak rate. For "noam" it is a multiplier, and the peak is lr / sqrt(modelWidth * warmupSteps). */
  readonly lr: number;
  readonly minLr: number;
  readonly warmupSteps: number;
  readonly totalSteps: number;
  /** For "cosine_with_restarts". */
  readonly numCycles: number;
  /** For "noam". */
  readonly modelWidth: number;
}

/** The learning rate after `done` steps. Warm-up starts from 0, except for "noam". */
export function learningRate(settings: Schedule, done: number): number {
  const { schedule, lr, minLr, warmupSteps, totalSteps, numCycles, modelWidth } = settings;
  if (schedule === "noam") {
    const step = Math.max(1, done);
    const rate = lr * modelWidth ** -0.5 * Math.min(step ** -0.5, step * warmupSteps ** -1.5);
    return step > warmupSteps ? Math.max(rate, minLr) : rate;
  }
  if (done < warmupSteps) return (lr * done) / warmupSteps;
  const progress = Math.min(1, (done - warmupSteps) / Math.max(1, totalSteps - warmupSteps));
  const halfWave = (part: number): number => (1 + Math.cos(Math.PI * part)) / 2;
  const factor = {
    constant: 1,
    linear: 1 - progress,
    cosine: halfWave(progress),
    cosine_with_restarts: progress === 1 ? 0 : halfWave((numCycles * progress) % 1),
  }[schedule];
  return factor === 1 ? lr : minLr + (lr - minLr) * factor;
}
