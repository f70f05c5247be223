// How large a model this WebGPU adapter can train. WebGPU tells neither a GPU's speed nor its memory, so both are
// tried out.

import { compile, type Device, GpuError, parameter } from "../../../src/index.ts";

/** The operations in the default pretraining of "tiny": six for each parameter and token. */
const TINY_WORK = 6 * 0.9e6 * 2e6;
/** A whole training step reaches about this share of a large matmul's speed. */
const EFFICIENCY = 0.25;
const BRISK_SECONDS = 90;

export function briskPreset(operationsPerSecond: number): string {
  return TINY_WORK / (EFFICIENCY * operationsPerSecond) <= BRISK_SECONDS ? "tiny" : "nano";
}

/** Operations a second. The work doubles until it outweighs the wait for an answer. */
export async function matmulSpeed(device: Device, side = 512): Promise<number> {
  const matrix = parameter(device, new Float32Array(side * side).fill(0.5), [side, side]);
  const square = compile(() => matrix.matmul(matrix).matmul(matrix).matmul(matrix).matmul(matrix));
  await square();
  await device.finish();
  for (let runs = 1; ; runs *= 2) {
    const start = performance.now();
    for (let run = 0; run < runs; run++) await square();
    await device.finish();
    const seconds = (performance.now() - start) / 1000;
    if (seconds > 0.1) return (runs * 4 * 2 * side ** 3) / seconds;
  }
}

export type Fit = "fits" | "doubtful" | "too large";

/** Any device that runs a browser has this much to spare. */
const SURE_BYTES = 2 ** 28;

/**
 * Takes that much memory for a moment. Where the GPU shares the system's, a request succeeds long after the machine
 * has begun to swap, so more than half of what the browser reports is not tried.
 */
export async function fitOf(device: Device, bytes: number, systemGigabytes = 8): Promise<Fit> {
  if (bytes <= SURE_BYTES) return "fits";
  const tried = Math.min(bytes, (systemGigabytes * 2 ** 30) / 2);
  const piece = Math.min(SURE_BYTES, device.capabilities.bindingBytes);
  try {
    for (let taken = 0; taken < tried; taken += piece) {
      await device.guard("in a trial", () => device.createBuffer("trial", piece, GPUBufferUsage.STORAGE));
    }
    return tried < bytes ? "doubtful" : "fits";
  } catch (error) {
    if (error instanceof GpuError && error.reason === "out-of-memory") return "too large";
    throw error;
  }
}
