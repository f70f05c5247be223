// Exact times are checked on mock clocks. A real clock gets only bounds that no delay can break.

import { afterEach, expect, test, vi } from "vitest";
import { parameter } from "../../src/autograd/parameters.ts";
import type { Device } from "../../src/gpu/device.ts";
import { profile } from "../../src/profiling/kernel-times.ts";
import { freshDevice, fullDevice } from "../support/devices.ts";

afterEach(() => vi.restoreAllMocks());

/** A matmul and then a negation, with their shaders compiled. */
async function workOn(device: Device, size: number) {
  const x = parameter(device, new Float32Array(size * size).fill(0.5), [size, size]);
  const work = () => x.matmul(x).slice(0, 1).neg().read();
  await work();
  return work;
}

const twice = (done: number) => done < 2;

/** In milliseconds: the matmul's and the negation's, in each of two repeats. */
const DURATIONS = [0.25, 6, 0.75, 8];
const MEANS = [
  { name: "neg", dispatches: 1, ms: 7 },
  { name: "matmul", dispatches: 1, ms: 0.5 },
];

test("without timestamps, a kernel's time runs from its submit until the GPU has finished", async () => {
  const device = await freshDevice({});
  const work = await workOn(device, 8);
  const [left, submitPass, finish] = [[...DURATIONS], device.submitPass.bind(device), device.finish.bind(device)];
  let [now, queued] = [0, 0];
  vi.spyOn(performance, "now").mockImplementation(() => now);
  vi.spyOn(device, "submitPass").mockImplementation((record) => {
    queued += left.shift() ?? Number.NaN;
    submitPass(record);
  });
  vi.spyOn(device, "finish").mockImplementation(async () => {
    await finish();
    [now, queued] = [now + queued, 0];
  });
  expect(await profile(device, work, twice)).toMatchObject({ clock: "submits", repeats: 2, kernels: MEANS });
});

test("with timestamps, it runs from its pass's beginning to its end, without the gap to the next", async ({ skip }) => {
  const device = await fullDevice();
  skip(!device.raw.features.has("timestamp-query"));
  const work = await workOn(device, 8);
  const [left, createBuffer] = [[...DURATIONS], device.createBuffer.bind(device)];
  function nextTimestamps() {
    const [first, second] = left.splice(0, 2);
    return BigInt64Array.from([100, 100 + first, 200, 200 + second], (ms) => BigInt(ms * 1e6)).buffer;
  }
  vi.spyOn(device, "createBuffer").mockImplementation((label, ...rest) => {
    const buffer = createBuffer(label, ...rest);
    if (label === "timestamps") vi.spyOn(buffer, "getMappedRange").mockImplementation(nextTimestamps);
    return buffer;
  });
  expect(await profile(device, work, twice)).toMatchObject({ clock: "timestamps", repeats: 2, kernels: MEANS });
});

test.each([true, false])("a real matmul takes a time that is possible (baseline: %s)", async (baseline) => {
  const device = await (baseline ? freshDevice({}) : fullDevice());
  const work = await workOn(device, 512);
  const start = performance.now();
  const { kernels } = await profile(device, work);
  const elapsed = performance.now() - start;
  expect(kernels.map(({ name }) => name).sort()).toEqual(["matmul", "neg"]);
  expect(kernels[0].ms + kernels[1].ms).toBeLessThan(elapsed);
  // No software adapter reaches 1 TFLOP/s. A GPU's time may be rounded to 0.
  if (device.capabilities.software)
    expect(kernels.find(({ name }) => name === "matmul")?.ms).toBeGreaterThan((2 * 512 ** 3) / 1e9);
});
