// Which checkpoints are best, and early stopping. Both follow from the list of evaluations alone, so a resumed
// run decides as an unbroken one would.

import type { Metrics } from "../../trainers/meter.ts";
import type { Settings } from "../config/config.ts";

export interface Evaluation {
  readonly step: number;
  readonly metrics: Metrics;
}

type Rules = Pick<Settings, "bestMetric" | "keepBest" | "patience" | "minDelta">;

export function isHigherBetter(metric: string): boolean {
  return /accuracy|accuracies|margins|chosen|reward$/.test(metric);
}

/** Lower is better. A metric that is missing or not finite is worst. */
function costOf({ metrics }: Evaluation, { bestMetric }: Rules): number {
  const value = metrics[bestMetric];
  if (!Number.isFinite(value)) return Number.MAX_VALUE;
  return isHigherBetter(bestMetric) ? -value : value;
}

/** Best first. Of two that are equal, the earlier wins. */
export function ranked(evaluations: readonly Evaluation[], rules: Rules): Evaluation[] {
  return evaluations.toSorted((a, b) => costOf(a, rules) - costOf(b, rules));
}

/** Those whose checkpoints are kept. */
export function bestEvaluations(evaluations: readonly Evaluation[], rules: Rules): Evaluation[] {
  return ranked(evaluations, rules).slice(0, rules.keepBest);
}

export function outOfPatience(evaluations: readonly Evaluation[], rules: Rules): boolean {
  let [best, waited] = [Infinity, 0];
  for (const evaluation of evaluations) {
    const cost = costOf(evaluation, rules);
    [best, waited] = cost < best - rules.minDelta ? [cost, 0] : [best, waited + 1];
  }
  return waited >= (rules.patience ?? Infinity);
}
