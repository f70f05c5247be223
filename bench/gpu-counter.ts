// Counts what a process asks of WebGPU, by wrapping the methods of Dawn's classes as this file is imported. No
// library has to cooperate, so all are counted alike.

import { globals } from "webgpu";

export interface Counts {
  dispatches: number;
  submits: number;
  buffersMade: number;
  /** In buffers of any usage that have not been destroyed. One that is left to the garbage collector stays counted. */
  liveBytes: number;
  peakBytes: number;
}

export const counts: Counts = { dispatches: 0, submits: 0, buffersMade: 0, liveBytes: 0, peakBytes: 0 };

/** The queues that have been given work. */
export const queues: Set<GPUQueue> = new Set();

/** Calls `observe` after each call of a method. */
function after<Target, Result = unknown>(
  className: string,
  method: string & keyof Target,
  observe: (target: Target, result: Result) => void,
): void {
  const { prototype } = Reflect.get(globals, className);
  const original: (...args: unknown[]) => Result = prototype[method];
  prototype[method] = function (this: Target, ...args: unknown[]): Result {
    const result = original.apply(this, args);
    observe(this, result);
    return result;
  };
}

// Destroying a device frees its buffers, so sizes are kept by device.
const sizesByDevice = new WeakMap<GPUDevice, Map<object, number>>();
const releases = new WeakMap<GPUBuffer, () => void>();

after<GPUDevice, GPUBuffer>("GPUDevice", "createBuffer", (device, buffer) => {
  const sizes = sizesByDevice.get(device) ?? new Map<object, number>();
  const key = {}; // Not the buffer itself, which counting must not keep alive.
  sizesByDevice.set(device, sizes.set(key, buffer.size));
  releases.set(buffer, () => {
    counts.liveBytes -= sizes.get(key) ?? 0;
    sizes.delete(key);
  });
  counts.buffersMade++;
  counts.liveBytes += buffer.size;
  counts.peakBytes = Math.max(counts.peakBytes, counts.liveBytes);
});

after<GPUBuffer>("GPUBuffer", "destroy", (buffer) => releases.get(buffer)?.());

after<GPUDevice>("GPUDevice", "destroy", (device) => {
  const sizes = sizesByDevice.get(device);
  for (const size of sizes?.values() ?? []) counts.liveBytes -= size;
  sizes?.clear();
});

after<GPUComputePassEncoder>("GPUComputePassEncoder", "dispatchWorkgroups", () => counts.dispatches++);
after<GPUComputePassEncoder>("GPUComputePassEncoder", "dispatchWorkgroupsIndirect", () => counts.dispatches++);

after<GPUQueue>("GPUQueue", "submit", (queue) => {
  counts.submits++;
  queues.add(queue);
});
