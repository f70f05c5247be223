import type { Device } from "../../../../../src/index.ts";
import { type Check, noise, type Slips, sumOver } from "../../sandbox/check.ts";
import { adapterOf, Launch, type Problem } from "../../sandbox/kernels.ts";

const THREADS = 64;
const TIMED = 2 ** 20;

function problemOf(x: number[], ...sizes: number[]): Problem {
  return { inputs: [x], outputSize: x.length, sizes, groups: [Math.ceil(sizes[0] / THREADS)], fuel: 10_000 };
}

async function speedOf(device: Device, launch: Launch): Promise<string> {
  const ms = await launch.milliseconds();
  const rate = ((2 * 4 * TIMED) / ms / 1e6).toPrecision(3);
  return `2²⁰ elements take ${ms.toPrecision(3)} ms, which moves ${rate} GB/s (on ${adapterOf(device)}).`;
}

export const example: Check = async ({ code, draw, openDevice }) => {
  const device = await openDevice();
  const silu = (x: number[]): number[] => x.map((value) => value / (1 + Math.exp(-value)));
  const x = Array.from({ length: 1001 }, (_, i) => Math.fround(i / 100 - 5));
  const small = await Launch.run(device, code, problemOf(x, x.length));
  const some = (values: Iterable<number>): number[] => [...values].filter((_, at) => at % 25 === 0);
  draw.plot("y against x", { float64: silu(some(x)), "your kernel": some(small.output) }, some(x), "float64");
  small.compare(silu(x), (at) => `y[${at}]`);

  const many = noise(TIMED, 1);
  const large = await Launch.run(device, code, problemOf(many, TIMED));
  large.compare(silu(many), (at) => `y[${at}] of ${TIMED}`);
  return `All ${x.length} elements match float64. ${await speedOf(device, large)}`;
};

const EPSILON = 1e-5;

function rmsOfRows(x: ArrayLike<number>, width: number): number[] {
  const squares = (row: number): number => sumOver(width, (j) => x[row * width + j] ** 2);
  return Array.from({ length: x.length / width }, (_, row) => Math.sqrt(squares(row) / width));
}

function slipsOf(over: (divisor: (rms: number) => number) => number[], width: number): Slips {
  const epsilon = "The epsilon is missing: without 1e-5 under the root, a row of zeros is 0 / 0.";
  const mean = "That is the sum of the squares. Divide it by the width.";
  return {
    "The row is not divided by its root mean square yet.": over(() => 1),
    [epsilon]: over((rms) => rms),
    "The epsilon goes under the root.": over((rms) => rms + EPSILON),
    [mean]: over((rms) => Math.sqrt(width * rms ** 2 + EPSILON)),
    [`${mean} ${epsilon}`]: over((rms) => Math.sqrt(width) * rms),
    "The square root is missing.": over((rms) => rms ** 2 + EPSILON),
  };
}

export const exercise: Check = async ({ code, draw, openDevice }) => {
  const device = await openDevice();
  async function attempt(rows: number, width: number, drawn: boolean): Promise<Launch> {
    // The first row is all zeros, where only the 1e-5 keeps the result finite.
    const x = noise(rows * width, 2).map((value, at) => Math.fround((3 * value * Math.floor(at / width)) / rows));
    const launch = await Launch.run(device, code, problemOf(x, rows, width));
    if (drawn)
      draw.plot("Root mean square of each row", { x: rmsOfRows(x, width), y: rmsOfRows(launch.output, width) });
    const rms = rmsOfRows(x, width);
    const over = (divisor: (rms: number) => number): number[] =>
      x.map((value, at) => value / divisor(rms[Math.floor(at / width)]));
    const name = (at: number): string => `Row ${Math.floor(at / width)}, column ${at % width} of y`;
    launch.compare(
      over((rms) => Math.sqrt(rms ** 2 + EPSILON)),
      name,
      drawn ? slipsOf(over, width) : {},
    );
    return launch;
  }
  await attempt(67, 37, true);
  return `All 67 rows of 37 match float64. ${await speedOf(device, await attempt(TIMED / 64, 64, false))}`;
};
