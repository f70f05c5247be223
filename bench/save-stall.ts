// How long a save stalls training: the time from the end of a step until the GPU is given its next work. The write that
// follows shares the CPU with the next steps, so the time that those lose is measured too.

import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { globals } from "webgpu";
import type { train as Train } from "../server-runner/index.ts";
import { BenchError, type Figure } from "./figures.ts";
import { scratchPath } from "./whole-run.ts";

/** The two steps before the save give a step's usual time. */
const SAVED_STEP = 4;
const JOB = { task: "pretrain", trainData: "builtin:moby-dick", batchSize: 1, seqLen: 8, tune: "off" } as const;

/** `checkout` is a clone of this project, whose own `train` is measured. */
export async function saveStall(model: string, checkout: string): Promise<Figure[]> {
  const { train }: { train: typeof Train } = await import(
    pathToFileURL(resolve(checkout, "server-runner/index.ts")).href
  );
  /** By step: when it ended, and when the next compute pass began. */
  const [ends, resumes]: number[][] = [[], []];
  const { prototype } = (globals as typeof globalThis).GPUCommandEncoder;
  const { beginComputePass } = prototype;
  prototype.beginComputePass = function (options = {}) {
    if (ends.length > 0) resumes[ends.length - 1] ??= performance.now();
    return beginComputePass.call(this, options);
  };

  const events = train({ ...JOB, model, out: scratchPath("save"), maxSteps: 1000, logEvery: 1, saveEvery: SAVED_STEP });
  let completed: number | undefined;
  for await (const event of events) {
    if (event.type === "checkpoint") completed = performance.now();
    if (event.type !== "step") continue;
    ends[event.step] = performance.now();
    // An error ends the run without a second save.
    if (event.step === 2 * SAVED_STEP) await events.throw(new BenchError()).catch(() => {});
  }
  const last = 2 * SAVED_STEP;
  const usual = (ends[SAVED_STEP] - ends[SAVED_STEP - 2]) / 2;
  const seconds = (what: string, milliseconds: number): Figure => ({ what, value: milliseconds / 1000, unit: " s" });
  return [
    seconds("A step", usual),
    seconds("Stall of a save", resumes[SAVED_STEP] - ends[SAVED_STEP]),
    seconds("With the time that later steps lose", ends[last] - ends[SAVED_STEP] - (last - SAVED_STEP) * usual),
    ...(completed ? [seconds("Until the checkpoint's event", completed - ends[SAVED_STEP])] : []),
  ];
}
