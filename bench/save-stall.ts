// How long a save stalls training: the time from the end of a step until the GPU is given the next step's work.

import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { globals } from "webgpu";
import type { train as Train } from "../server-runner/index.ts";
import { BenchError, type Figure } from "./figures.ts";
import { scratchPath } from "./whole-run.ts";

const JOB = { task: "pretrain", trainData: "builtin:moby-dick", batchSize: 1, seqLen: 8, tune: "off" } as const;

/** `checkout` is a clone of this project, whose own `train` is measured. */
export async function saveStall(model: string, checkout: string): Promise<Figure[]> {
  const entry = pathToFileURL(resolve(checkout, "server-runner/index.ts"));
  const { train }: { train: typeof Train } = await import(entry.href);
  const out = scratchPath("save");
  let stepEnded = 0;
  let resumed = 0;
  try {
    for await (const event of train({ ...JOB, model, out, maxSteps: 9, saveEvery: 1 })) {
      if (event.type !== "step") continue;
      stepEnded = performance.now();
      // The next step's first dispatch ends the run with an error, so that it neither trains on nor saves again.
      (globals as typeof globalThis).GPUCommandEncoder.prototype.beginComputePass = () => {
        resumed ||= performance.now();
        throw new BenchError("The stall is over.");
      };
    }
  } catch (error) {
    if (!resumed) throw error;
  }
  if (!existsSync(resolve(out, "checkpoint-0000001"))) throw new BenchError("No checkpoint was written.");
  return [
    { what: "Stall of a save", value: (resumed - stepEnded) / 1000, unit: " s" },
    { what: "Until the checkpoint is complete", value: (performance.now() - stepEnded) / 1000, unit: " s" },
  ];
}
