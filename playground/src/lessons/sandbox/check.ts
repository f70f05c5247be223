// What a lesson's check.ts is written with. A check has the name of its cell. It tries the learner's work on inputs
// of its own, and either says what it found right, or throws a Mistake.

import { kindOf } from "../../../../src/arguments.ts";
import { Tensor } from "../../../../src/autograd/index.ts";
import type { Device } from "../../../../src/index.ts";
import { hash32 } from "../../../../src/random.ts";
import type { Library } from "./library.ts";
import type { Canvas } from "./output.ts";

export interface Attempt {
  readonly code: string;
  /** Empty for WGSL, which the check itself runs. */
  readonly exports: Record<string, unknown>;
  readonly modules: Library["modules"];
  readonly draw: Canvas;
  openDevice(): Promise<Device>;
}

export type Check = (attempt: Attempt) => Promise<string>;

/** Both count from 1. */
export interface Place {
  readonly line: number;
  readonly column?: number;
  readonly length?: number;
}

export class Mistake extends Error {
  constructor(
    message: string,
    readonly place?: Place,
  ) {
    super(message);
  }
}

export function demand(holds: unknown, otherwise: string): asserts holds {
  if (!holds) throw new Mistake(otherwise);
}

export function functionOf<Args extends unknown[]>({ exports }: Attempt, name: string): (...args: Args) => unknown {
  const found = exports[name];
  demand(typeof found === "function", `The check looks for "export function ${name}", and did not find it.`);
  return found as (...args: Args) => unknown;
}

/** `result` is what the learner's function `name` returned. */
export function tensorOf(name: string, result: unknown, shape: readonly number[]): Tensor {
  demand(result !== undefined, `${name} returned nothing. Is a return missing?`);
  demand(!(result instanceof Promise), `${name} must return a tensor, not a promise. Use no async, item() or read().`);
  demand(result instanceof Tensor, `${name} must return a tensor, not ${kindOf(result)}.`);
  const shapes = `${name} gave the shape [${result.shape.join(", ")}], where [${shape.join(", ")}] is wanted.`;
  const advice = shape.length === 0 ? " That is one number: take the mean() or sum() over all axes." : "";
  demand(`${result.shape}` === `${shape}`, shapes + advice);
  return result;
}

/** Numbers from -1 to 1 that f32 holds exactly. */
export function noise(size: number, seed: number): number[] {
  return Array.from({ length: size }, (_, i) => Math.fround(hash32(seed, i) / 2 ** 31 - 1));
}

export function sumOver(count: number, term: (i: number) => number): number {
  let sum = 0;
  for (let i = 0; i < count; i++) sum += term(i);
  return sum;
}

export function rounded(value: number): number {
  return Number(value.toPrecision(5));
}

/** Where the two first differ, or -1. NaN differs from everything. */
export function firstDifference(actual: ArrayLike<number>, expected: readonly number[], tolerance = 1e-4): number {
  return expected.findIndex((value, i) => !(Math.abs(actual[i] - value) <= tolerance * (1 + Math.abs(value))));
}

/** The results of common mistakes, each under the advice for it. */
export type Slips = Record<string, readonly number[]>;

/** Where a slip is not finite, as at 0 / 0, a GPU may give anything. */
export function adviceOn(actual: ArrayLike<number>, slips: Slips, tolerance?: number): string {
  const fits = (slip: readonly number[]): boolean =>
    slip.every((value, i) => !Number.isFinite(value) || firstDifference([actual[i]], [value], tolerance) < 0);
  return Object.keys(slips).find((advice) => slips[advice].some(Number.isFinite) && fits(slips[advice])) ?? "";
}

export function demandClose(
  what: string,
  actual: ArrayLike<number>,
  expected: readonly number[],
  slips: Slips = {},
  tolerance?: number,
): void {
  const at = firstDifference(actual, expected, tolerance);
  if (at < 0) return;
  const advice = adviceOn(actual, slips, tolerance);
  const where = expected.length > 1 ? `${what}, element ${at},` : what;
  throw new Mistake(`${where} is ${rounded(actual[at])}, but should be ${rounded(expected[at])}. ${advice}`.trim());
}
