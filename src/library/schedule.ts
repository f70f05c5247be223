// The runner's learning-rate schedules, for a training loop of the user's own.

import { checkArguments, checkChoice, checkPositive, checkRange } from "../arguments.ts";
import { learningRate, SCHEDULES } from "../optim/schedules.ts";

export interface ScheduleOptions {
  /** Default "cosine". */
  schedule?: "constant" | "linear" | "cosine" | "cosine_with_restarts" | "noam";
  /** The peak rate. For "noam" it is a factor. */
  lr: number;
  /** Where the decay ends. Default 0. */
  minLr?: number;
  /** Default 0. */
  warmupSteps?: number;
  /** Needed by the linear and cosine schedules. It includes the warm-up. */
  totalSteps?: number;
  /** For "cosine_with_restarts". Default 1. */
  numCycles?: number;
  /** Needed by "noam". */
  modelWidth?: number;
}

/** The learning rate as a function of the number of steps done. */
export function lrSchedule(options: ScheduleOptions): (step: number) => number {
  checkArguments("lrSchedule", arguments);
  const {
    schedule = "cosine",
    lr,
    minLr = 0,
    warmupSteps = 0,
    totalSteps = 0,
    numCycles = 1,
    modelWidth = 0,
  } = options ?? {};
  checkChoice("lrSchedule: schedule", schedule, SCHEDULES);
  const numbers = { lr, minLr, warmupSteps, totalSteps, numCycles, modelWidth };
  for (const [name, value] of Object.entries(numbers)) checkRange(`lrSchedule: ${name}`, value, Infinity);
  const needed = schedule === "noam" ? "modelWidth" : "totalSteps";
  if (schedule !== "constant") checkPositive(`lrSchedule: ${needed}`, options[needed] as number);
  return (step) => {
    checkRange("lrSchedule: the step", step, Infinity);
    return learningRate({ schedule, ...numbers }, step);
  };
}
