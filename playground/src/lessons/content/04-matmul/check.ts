import { compile, type Device, parameter } from "../../../../../src/index.ts";
import { stepsOf } from "../../sandbox/barriers.ts";
import { type Attempt, type Check, demand, noise, sumOver } from "../../sandbox/check.ts";
import { withoutComments } from "../../sandbox/fuel.ts";
import { adapterOf, Launch, timePerRun } from "../../sandbox/kernels.ts";
import NAIVE from "./example.wgsl?raw";

async function checked(device: Device, code: string, m: number, n: number, k: number): Promise<Launch> {
  const tile = Number(withoutComments(code).match(/\bconst\s+TILE\b[^=]*=\s*(\d+)[ui]?\s*;/)?.[1]);
  demand(tile > 0, 'Keep a line such as "const TILE = 16;". It tells the page how many workgroups to start.');
  const [a, b] = [noise(m * k, 1), noise(k * n, 2)];
  const groups = [Math.ceil(n / tile), Math.ceil(m / tile)] as const;
  const fuel = 64 * k;
  const launch = await Launch.run(device, code, { inputs: [a, b], outputSize: m * n, sizes: [m, n, k], groups, fuel });
  const element = (row: number, column: number): number => sumOver(k, (s) => a[row * k + s] * b[s * n + column]);
  const expected = Array.from({ length: m * n }, (_, at) => element(Math.floor(at / n), at % n));
  launch.compare(expected, (at) => `Row ${Math.floor(at / n)}, column ${at % n} of the [${m}, ${n}] result`, {
    "Every element is 0. Are both A and B read?": expected.map(() => 0),
  });
  return launch;
}

async function timeLibrary(device: Device, side: number): Promise<number> {
  const [a, b] = [1, 2].map((seed) => parameter(device, noise(side * side, seed), [side, side]));
  // Several products a call, so that the call itself is not what is timed.
  const products = device.capabilities.software ? 2 : 16;
  const multiply = compile(() => Array.from({ length: products }, () => a.matmul(b)));
  const ms = await timePerRun(async (runs) => {
    for (let run = 0; run < runs; run++) await multiply();
    await device.finish();
  });
  return ms / products;
}

async function race({ code, draw, openDevice }: Attempt): Promise<string> {
  const device = await openDevice();
  await checked(device, code, 37, 53, 41);
  const side = device.capabilities.software ? 192 : 512;
  const rate = (ms: number): number => (2 * side ** 3) / ms / 1e6;
  const rateOf = async (kernel: string): Promise<number> =>
    rate(await (await checked(device, kernel, side, side, side)).milliseconds());
  draw.bars(`GFLOP/s at ${side} × ${side} × ${side}`, {
    "this kernel": await rateOf(code),
    ...(code !== NAIVE.trimEnd() && { naive: await rateOf(NAIVE) }),
    "the library's": rate(await timeLibrary(device, side)),
  });
  const caveat = device.capabilities.software ? " A GPU may rank these kernels otherwise." : "";
  return `It matches float64 at [37, 41] × [41, 53]. Timed on ${adapterOf(device)}.${caveat}`;
}

export const example: Check = race;
export const registers: Check = race;

export const exercise: Check = async (attempt) => {
  const result = await race(attempt);
  const shares = stepsOf(attempt.code).some((step) => step !== "barrier" && !step.writes);
  demand(shares, "The result is right, but the exercise is to read A and B from tiles in workgroup memory.");
  return result;
};
