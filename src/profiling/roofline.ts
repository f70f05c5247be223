// The two peaks of the roofline model: FLOP/s and memory bandwidth. A kernel near the first is compute-bound, and one
// near the second is memory-bound. WebGPU reports neither, so they are measured.

import { persistentZeros, writeValues } from "../autograd/parameters.ts";
import { launch, launchMany } from "../autograd/tensor.ts";
import type { Device } from "../gpu/device.ts";
import { ELEMENT_BYTES, type HostArray } from "../gpu/storage.ts";
import { type Timing, timeChecked, withSharedGpu } from "./clock.ts";
import { MULTIPLY_ADD, multiplyAddKernel, streamKernel } from "./roofline-kernels.ts";

export interface RooflinePeaks {
  /** In f32, counting a multiply-add as two operations. Tensor cores can exceed it. */
  readonly flopsPerSecond: number;
  /** Read and written together. */
  readonly bytesPerSecond: number;
}

/**
 * Enough threads to fill the largest GPU. The copy is the largest that every adapter can bind, so that it misses the
 * caches.
 */
const SIZES = { gpu: { items: 2 ** 20, copied: 2 ** 25 }, software: { items: 2 ** 14, copied: 2 ** 24 } };

export async function measureRoofline(device: Device, timing: Timing): Promise<RooflinePeaks> {
  const { items, copied } = SIZES[device.capabilities.software ? "software" : "gpu"];
  return {
    flopsPerSecond: await withSharedGpu(device, (lent) => peakFlops(lent, items, timing)),
    bytesPerSecond: await withSharedGpu(device, (lent) => peakBandwidth(lent, copied, timing)),
  };
}

async function peakFlops(device: Device, items: number, timing: Timing): Promise<number> {
  const { starts, values, steps } = MULTIPLY_ADD;
  // Each step adds 1. Such small whole numbers are exact in f32, so the sums show that every step was taken.
  const body = () => launchMany(multiplyAddKernel(items, 1, 1), [], [[items]], device);
  const isRight = ([sums]: HostArray[]): boolean =>
    sums.every((sum, i) => sum === values * ((i % starts) + steps + (values - 1) / 2));
  const [fastest] = await timeChecked(device, { what: "a multiply-add loop", body, isRight }, timing);
  return (2 * items * values * steps) / (fastest / 1000);
}

async function peakBandwidth(device: Device, size: number, timing: Timing): Promise<number> {
  const values = new Float32Array(size);
  for (let i = 0; i < size; i++) values[i] = i + 1;
  const source = persistentZeros(device, "a copy's source", [size]);
  await writeValues(source, values);
  const body = () => [launch(streamKernel(size), [source], [size])];
  function isRight([copy]: HostArray[]): boolean {
    for (let i = 0; i < size; i++) if (copy[i] !== values[i]) return false;
    return true;
  }
  const [fastest] = await timeChecked(device, { what: "a copy", body, isRight }, timing);
  return (2 * size * ELEMENT_BYTES) / (fastest / 1000);
}
