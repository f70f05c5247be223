// Measures one contender, in a process of its own, and sends the figures to contest.ts.

import { once } from "node:events";
import { create, globals } from "webgpu";
import { adapterName } from "../server-runner/devices/adapters.ts";
import { startDawn } from "../server-runner/devices/dawn.ts";
import { backOffDuring } from "../server-runner/devices/polling-backoff.ts";
import { median } from "./figures.ts";
import { counts, queues } from "./gpu-counter.ts";
import { FORMS, isProduct, operandsOf, type StartProducts } from "./product.ts";
import type { Entrant, Measurement, StepRecord } from "./results.ts";
import { batchAt, initialWeights, type StartContender, type Workload } from "./workload.ts";

export interface TrainingJob {
  workload: Workload;
  steps: number;
  /** Dawn's null back end takes every command and computes nothing. */
  nullBackend?: boolean;
}

export interface ProductJob {
  size: number;
  repeats: number;
}

export interface ProductTimes extends Entrant {
  /** For each of FORMS. */
  seconds: number[];
}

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
      backOffDuring(wait);
      return wait;
    });
  }
}

/** Waits until the other contenders have had a turn, and are idle. */
async function turn(): Promise<void> {
  process.send?.("ready");
  await once(process, "message");
}

/** Until the adapter has done all that `work` submitted. */
async function timed<T>(work: () => Promise<T>): Promise<{ result: T; seconds: number }> {
  const began = performance.now();
  const result = await work();
  await Promise.all([...queues].map((queue) => queue.onSubmittedWorkDone()));
  return { result, seconds: (performance.now() - began) / 1000 };
}

async function train(entrant: Entrant, { workload, steps, nullBackend }: TrainingJob): Promise<Measurement> {
  const contender = await library.start(gpu, initialWeights(workload.model), workload);
  const records: StepRecord[] = [];
  for (let step = 0; step < steps; step++) {
    const batch = batchAt(step, workload);
    await turn();
    const before = { ...counts };
    const { result: loss, seconds } = await timed(() => contender.step(batch));
    if (!nullBackend) console.error(`${name}, step ${step + 1}: loss ${loss.toFixed(5)} in ${seconds.toFixed(2)} s`);
    records.push({
      loss,
      seconds,
      dispatches: counts.dispatches - before.dispatches,
      submits: counts.submits - before.submits,
      buffersMade: counts.buffersMade - before.buffersMade,
    });
  }
  const { peakBytes, liveBytes } = counts;
  return { ...entrant, native: contender.native, steps: records, peakBytes, liveBytes };
}

async function multiply(entrant: Entrant, { size, repeats }: ProductJob): Promise<ProductTimes> {
  const operands = operandsOf(size);
  const products = await library.startProducts(gpu, operands);
  const seconds: number[] = [];
  for (const form of FORMS) {
    const ways = await products.ways(form);
    for (const way of ways) {
      await timed(way); // Compiles.
      if (!isProduct(await products.read(), form, operands)) throw new Error(`${name}'s ${form} product is wrong.`);
    }
    const times = ways.map((): number[] => []);
    for (let repeat = 0; repeat < repeats; repeat++) {
      await turn();
      for (const [at, way] of ways.entries()) times[at].push((await timed(way)).seconds);
    }
    const medians = times.map(median);
    console.error(`${name}, ${form}: ${medians.map((time) => `${(1000 * time).toFixed(1)} ms`).join(" or ")}`);
    seconds.push(Math.min(...medians));
  }
  return { ...entrant, native: products.native, seconds };
}

process.on("disconnect", () => process.exit(1));
const name = process.argv[2];
const job: TrainingJob | ProductJob = JSON.parse(process.argv[3]);

Object.assign(globalThis, globals);
await turn();
const gpu = "steps" in job && job.nullBackend ? create(["backend=null"]) : await startDawn();
dozeInEveryWait();
const adapter = await gpu.requestAdapter();
if (!adapter) throw new Error("The adapter is gone.");
const entrant = { name, adapter: adapterName(adapter.info), software: adapter.info.isFallbackAdapter };
const library: { start: StartContender; startProducts: StartProducts } = await import(`./contenders/${name}.ts`);

// The peers have no call that closes their device, and an open one can keep the process alive.
process.send?.(await ("steps" in job ? train(entrant, job) : multiply(entrant, job)), () => process.exit(0));
