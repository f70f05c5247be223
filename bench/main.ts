// `npm run bench`: trains the reference workload with each file in contenders/, one after the other on one adapter.
// A speed means nothing if the work was different, so the run fails unless the losses agree at every step.

import { fork } from "node:child_process";
import { readdirSync } from "node:fs";
import { basename } from "node:path";
import { Command, InvalidArgumentError, Option } from "commander";
import { type Job, lossGap, type Measurement, objection, table, WARM_UP_STEPS } from "./results.ts";
import type { BatchShape } from "./workload.ts";

const CONTENDERS = readdirSync(new URL("contenders", import.meta.url)).map((file) => basename(file, ".ts"));

function parseShape(text: string): BatchShape {
  const match = /^([1-9]\d*)x([1-9]\d*)$/.exec(text);
  if (!match) throw new InvalidArgumentError("Write rows and tokens a row, as in 8x128 or 1x1024.");
  return { rows: Number(match[1]), length: Number(match[2]) };
}

function parseSteps(text: string): number {
  if (/^\d+$/.test(text) && Number(text) > WARM_UP_STEPS) return Number(text);
  throw new InvalidArgumentError(`Give a whole number above ${WARM_UP_STEPS}, since that many steps are not timed.`);
}

/** Resolves to undefined if the process fails. It has then printed why. */
function measureInChild(job: Job): Promise<Measurement | undefined> {
  return new Promise((resolve) => {
    const child = fork(new URL("measure.ts", import.meta.url), [JSON.stringify(job)], {
      execArgv: ["--import", "tsx"],
      serialization: "advanced", // JSON would turn a loss of NaN into null.
    });
    let measurement: Measurement | undefined;
    child.on("message", (message: Measurement) => {
      measurement = message;
    });
    child.on("close", () => resolve(measurement));
  });
}

const program = new Command("npm run bench --")
  .addOption(
    new Option("--shape <ROWSxTOKENS>", "the batch of a step")
      .argParser(parseShape)
      .default(parseShape("8x128"), "8x128"),
  )
  .option("--steps <N>", `steps to train; the first ${WARM_UP_STEPS} are not timed`, parseSteps, 12)
  .addOption(new Option("--only <NAMES...>", "the contenders to run").choices(CONTENDERS).default(CONTENDERS, "all"))
  .parse();
const { shape, steps, only } = program.opts<{ shape: BatchShape; steps: number; only: string[] }>();

const measurements: Measurement[] = [];
for (const contender of only) {
  measurements.push((await measureInChild({ contender, shape, steps })) ?? program.error(`${contender} failed.`));
}

const [{ adapter, software }] = measurements;
console.log(`\nAdapter: ${adapter}`);
if (software) console.log("This is a software adapter: the figures are a CPU's, and a GPU's ratios will differ.");
console.log(`\n${table(measurements, shape)}\n`);

const reason = objection(measurements);
if (reason) program.error(reason);
if (measurements.length > 1) {
  console.log(`The losses of all ${steps} steps agree to ${lossGap(measurements).toExponential(1)}.`);
}
