// Trains one contender, in a process of its own, and sends the figures to main.ts.

import { adapterName } from "../server-runner/adapters.ts";
import { startDawn } from "../server-runner/dawn.ts";
import { dozeDuring } from "../server-runner/doze.ts";
import { counts, queues } from "./gpu-counter.ts";
import type { Job, Measurement, StepRecord } from "./results.ts";
import { batchAt, initialWeights, type StartContender } from "./workload.ts";

/** The runner keeps Dawn's polling from taking a core. That is no merit of its kernels, so every contender gets it. */
function dozeInEveryWait(): void {
  const waits = [
    [GPUBuffer.prototype, "mapAsync"],
    [GPUQueue.prototype, "onSubmittedWorkDone"],
  ] as const;
  for (const [prototype, name] of waits) {
    const original: (...args: unknown[]) => Promise<unknown> = Reflect.get(prototype, name);
    Reflect.set(prototype, name, function (this: unknown, ...args: unknown[]): Promise<unknown> {
      const wait = original.apply(this, args);
      dozeDuring(wait);
      return wait;
    });
  }
}

async function measure({ contender: name, shape, steps }: Job): Promise<Measurement> {
  const gpu = await startDawn();
  dozeInEveryWait();
  const adapter = await gpu.requestAdapter();
  if (!adapter) throw new Error("The adapter is gone.");
  const { start }: { start: StartContender } = await import(`./contenders/${name}.ts`);
  const contender = await start(gpu, initialWeights(), shape);

  const records: StepRecord[] = [];
  for (let step = 0; step < steps; step++) {
    const batch = batchAt(step, shape);
    const before = { ...counts };
    const began = performance.now();
    const loss = await contender.step(batch);
    await Promise.all([...queues].map((queue) => queue.onSubmittedWorkDone()));
    const seconds = (performance.now() - began) / 1000;
    console.error(`${name}, step ${step + 1}: loss ${loss.toFixed(5)} in ${seconds.toFixed(2)} s`);
    records.push({
      loss,
      seconds,
      dispatches: counts.dispatches - before.dispatches,
      submits: counts.submits - before.submits,
      buffersMade: counts.buffersMade - before.buffersMade,
    });
  }
  const { info } = adapter;
  const { peakBytes, liveBytes } = counts;
  return { name, adapter: adapterName(info), software: info.isFallbackAdapter, steps: records, peakBytes, liveBytes };
}

// The peers have no call that closes their device, and an open one can keep the process alive.
process.send?.(await measure(JSON.parse(process.argv[2])), () => process.exit(0));
