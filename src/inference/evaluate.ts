import { Evaluator } from "../trainers/evaluate.ts";
import type { Metrics } from "../trainers/meter.ts";
import type { Model } from "../trainers/model.ts";
import type { Dataset, Task } from "../trainers/task.ts";

/** Evaluates once, outside a run. */
export async function evaluate(
  model: Model,
  task: Task,
  data: Dataset,
  { batchSize, signal }: { batchSize: number; signal?: AbortSignal },
): Promise<Metrics> {
  const evaluator = new Evaluator(model, task, data, Math.min(batchSize, data.length));
  try {
    const metrics = await evaluator.evaluate(signal);
    if (!metrics) throw signal?.reason;
    return metrics;
  } finally {
    evaluator.dispose();
  }
}
