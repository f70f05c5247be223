// The benchmark of memory. Each figure is the peak of a whole `runner pretrain`, from start-up to its last save.

import { appendFileSync } from "node:fs";
import { BUILT_IN_TEXT } from "../src/runs/config/config.ts";
import { BenchError, type Figure } from "./figures.ts";
import { LOSS_TOLERANCE } from "./results.ts";
import { type Flags, type Pretrained, pretrain, scratchPath } from "./whole-run.ts";
import { hashToUnit, REFERENCE } from "./workload.ts";

const { rows, length } = REFERENCE.shape;
const FLAGS: Flags = { "train-data": BUILT_IN_TEXT, "batch-size": rows, "seq-len": length, "max-steps": 3 };

/** bf16 keeps 8 bits of each value. */
const BF16_LOSS_TOLERANCE = 0.02;

/** The collector's timing moves a process's peak by a few percent. Loading the larger file would add over half. */
const HOST_MEMORY_NOISE = 1.1;

export function memory(): Figure[] {
  const plain = pretrain(FLAGS);
  const alike = (flags: Flags, tolerance: number): Pretrained => {
    const run = pretrain({ ...FLAGS, ...flags });
    if (plain.losses.every((loss, step) => Math.abs(loss - run.losses[step]) <= tolerance)) return run;
    throw new BenchError(`That run's losses are ${run.losses.join(", ")}, and f32's are ${plain.losses.join(", ")}.`);
  };
  const bf16 = alike({ precision: "bf16" }, BF16_LOSS_TOLERANCE);
  const checkpointed = alike({ "grad-checkpoint": true }, LOSS_TOLERANCE);
  const long = pretrain({ ...FLAGS, "seq-len": 10 * length, "max-steps": 1 });
  const [small, large] = [32, 320].map((megabytes) =>
    pretrain({ ...FLAGS, "train-data": tokenFile(megabytes), "token-dtype": "u16" }),
  );

  console.log(`Adapter: ${plain.adapter}`);
  const peak = (what: string, { peakBytes }: Pretrained, atMost: number): Figure => ({
    what: `Peak GPU buffers, ${what}`,
    value: peakBytes / 1e6,
    unit: " MB",
    atMost,
  });
  const growth = (what: string, value: number, atMost: number): Figure => ({ what, value, unit: "x", atMost });
  return [
    peak("f32", plain, 60),
    peak("bf16", bf16, 45),
    peak("f32 with checkpointing", checkpointed, 35),
    growth("GPU buffers at ten times the length", long.peakBytes / plain.peakBytes, 10),
    growth("GPU buffers with ten times the token file", large.peakBytes / small.peakBytes, 1),
    growth("Host memory with ten times the token file", large.peakHostBytes / small.peakHostBytes, HOST_MEMORY_NOISE),
  ];
}

function tokenFile(megabytes: number): string {
  const path = scratchPath(`${megabytes}.bin`);
  const megabyte = Uint16Array.from({ length: 5e5 }, (_, at) => hashToUnit(at) * REFERENCE.model.vocabulary);
  for (let written = 0; written < megabytes; written++) appendFileSync(path, new Uint8Array(megabyte.buffer));
  return path;
}
