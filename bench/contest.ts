// The benchmarks of speed. Each contender has a process of its own. They take turns, a step or a product at a time, so
// that a machine whose speed drifts treats them alike. A speed means nothing if the work was different, so every result is checked.

import { fork } from "node:child_process";
import { on } from "node:events";
import { readdirSync } from "node:fs";
import { isDeepStrictEqual } from "node:util";
import { BenchError, type Column, type Figure, markdownTable } from "./figures.ts";
import type { ProductJob, ProductTimes, TrainingJob } from "./measure.ts";
import { FORMS } from "./product.ts";
import {
  type Entrant,
  heading,
  lossGap,
  type Measurement,
  most,
  objection,
  stepSeconds,
  table,
  toFasterPeer,
} from "./results.ts";
import { modelShape, REFERENCE, type Workload } from "./workload.ts";

export const CONTENDERS: string[] = readdirSync(new URL("contenders", import.meta.url)).flatMap(
  (file) => /^(.+)\.ts$/.exec(file)?.[1] ?? [],
);

const MOST_DISPATCHES = 140;

/** Beside the reference, these have a target. */
const LARGER_WORKLOADS: Workload[] = [
  { ...REFERENCE, shape: { rows: 1, length: 1024 } },
  { ...REFERENCE, model: modelShape(512, 8192) },
];

async function measureEach<Run extends Entrant>(names: string[], job: TrainingJob | ProductJob): Promise<Run[]> {
  const entrants = names.map((name) => {
    const child = fork(new URL("measure.ts", import.meta.url), [name, JSON.stringify(job)], {
      execArgv: ["--import", "tsx"],
      serialization: "advanced", // JSON would turn a loss of NaN into null.
    });
    // It says "ready" when it wants a turn, and at the end sends its figures.
    const said = on(child, "message", { close: ["close"] });
    async function next(): Promise<Run | "ready"> {
      const { done, value } = await said.next();
      if (done) throw new BenchError(`${name} failed.`);
      return value[0];
    }
    return { child, next };
  });
  try {
    const states: (Run | "ready")[] = [];
    for (const { next } of entrants) states.push(await next());
    while (states.includes("ready")) {
      for (const [at, { child, next }] of entrants.entries()) {
        if (states[at] !== "ready") continue;
        child.send("go");
        states[at] = await next();
      }
    }
    return states as Run[];
  } finally {
    for (const { child } of entrants) if (child.connected) child.disconnect();
  }
}

/** shadergrad's run, if every peer ran too. Without one of them, the faster is not known. */
function judged<Run extends Entrant>(runs: Run[]): Run | undefined {
  const isComplete = CONTENDERS.every((name) => name === "pytorch" || runs.some((run) => run.name === name));
  return isComplete ? runs.find(({ name }) => name === "shadergrad") : undefined;
}

export async function compareTraining(names: string[], workload: Workload, steps: number): Promise<Figure[]> {
  const runs = await measureEach<Measurement>(names, { workload, steps });
  const { width, vocabulary } = workload.model;
  console.log(`\n${heading(runs)}\nModel: width ${width}, vocabulary ${vocabulary}`);
  console.log(`\n${table(runs, workload.shape)}\n`);
  const reason = objection(runs);
  if (reason) throw new BenchError(reason);
  if (runs.length > 1) console.log(`The losses of all ${steps} steps agree to ${lossGap(runs).toExponential(1)}.`);

  const own = judged(runs);
  if (!own) return [];
  const value = toFasterPeer(own, runs, stepSeconds) ?? Number.NaN;
  const speed = (atLeast?: number): Figure => ({ what: "Tokens/s, to the faster peer", value, unit: "x", atLeast });
  if (LARGER_WORKLOADS.some((larger) => isDeepStrictEqual(larger, workload))) return [speed(3)];
  if (!isDeepStrictEqual(workload, REFERENCE)) return [speed()];
  return [speed(/swiftshader/i.test(own.adapter) ? 3 : 4), dispatches(own)];
}

function dispatches(run: Measurement): Figure {
  return { what: "Dispatches a step", value: most(run, "dispatches"), unit: "", atMost: MOST_DISPATCHES };
}

export async function compareProducts(names: string[], job: ProductJob): Promise<Figure[]> {
  const runs = await measureEach<ProductTimes>(names, job);
  const rates = FORMS.map(
    (form, at): Column<ProductTimes> => [form, ({ seconds }) => ((2 * job.size ** 3) / seconds[at] / 1e9).toFixed(1)],
  );
  console.log(`\n${heading(runs)}\n`);
  console.log(markdownTable(runs, [[`GFLOP/s at ${job.size} cubed`, ({ name }) => name], ...rates]));
  console.log("\nEvery product agrees with float64.");

  const own = judged(runs);
  if (!own) return [];
  return FORMS.map((form, at) => ({
    what: `Matmul ${form}, to the faster peer`,
    value: toFasterPeer(own, runs, ({ seconds }) => seconds[at]) ?? Number.NaN,
    unit: "x",
    atLeast: job.size === 1024 ? 3.5 : undefined,
  }));
}

/** Where nothing is computed there is nothing to tune by, and no loss to check. WebGPU's errors still fail the step. */
export async function hostTime(steps: number): Promise<Figure[]> {
  const job = { workload: { ...REFERENCE, tuning: "off" as const }, steps, nullBackend: true };
  const [run] = await measureEach<Measurement>(["shadergrad"], job);
  if (run.steps.some((step) => step.dispatches === 0)) throw new BenchError("A step dispatched nothing.");
  console.log(`Adapter: ${run.adapter}`);
  return [dispatches(run), { what: "Host time a step", value: 1000 * stepSeconds(run), unit: " ms", atMost: 2 }];
}
