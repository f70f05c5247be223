// What a run's summary says of the GPU's tensor cores.

import type { Trainer } from "../trainers/loop.ts";

/** Whether the run uses them and, if not, what would. Nothing for a software adapter, which only imitates them. */
export function tensorCoreUse(trainer: Trainer, tune: "auto" | "off"): string | undefined {
  const { software, matrices } = trainer.device.capabilities;
  const { precision } = trainer.device;
  if (software) return undefined;
  if (trainer.programs().some(({ launches }) => launches.some(({ shader }) => shader.tensorCores))) return "in use";
  if (matrices.length === 0) return "not in use: this GPU, driver or browser offers none to WebGPU";
  const needs = [
    precision === "f32" && matrices.every(({ input }) => input !== "f32") && "`precision: bf16`",
    tune === "off" && "`tune: auto`",
  ].filter(Boolean);
  return `not in use: ${needs.length > 0 ? `they need ${needs.join(" and ")}` : "tuning has not found them faster"}`;
}
