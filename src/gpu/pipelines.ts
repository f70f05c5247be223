// The shader cache: each distinct WGSL module is compiled once for each GPU.

import { GpuError } from "../errors.ts";
import type { Device } from "./device.ts";
import type { Module } from "./kernel.ts";

export interface Pipeline {
  readonly pipeline: GPUComputePipeline;
  readonly layout: GPUBindGroupLayout;
}

const caches = new WeakMap<GPUDevice, Map<string, Promise<Pipeline>>>();

export function pipelineFor(device: Device, name: string, module: Module): Promise<Pipeline> {
  const cache = caches.get(device.raw) ?? new Map<string, Promise<Pipeline>>();
  caches.set(device.raw, cache);
  const pipeline = cache.get(module.source) ?? createPipeline(device, name, module);
  cache.set(module.source, pipeline);
  // Failures are not cached: the `Device` that asked may just have been destroyed, while others still use the GPU.
  pipeline.catch(() => cache.delete(module.source));
  return pipeline;
}

async function createPipeline(device: Device, label: string, { source, reads, writes }: Module): Promise<Pipeline> {
  // An automatic layout would drop any binding that a specialised shader happens not to use.
  const types: GPUBufferBindingType[] = [
    ...Array<GPUBufferBindingType>(reads).fill("read-only-storage"),
    ...Array<GPUBufferBindingType>(writes).fill("storage"),
    "uniform",
  ];
  const entries = types.map((type, binding) => ({ binding, visibility: GPUShaderStage.COMPUTE, buffer: { type } }));
  const { module, layout, pipelineLayout } = await device.guard(`in the kernel "${label}"`, (raw) => {
    const layout = raw.createBindGroupLayout({ label, entries });
    const pipelineLayout = raw.createPipelineLayout({ bindGroupLayouts: [layout] });
    return { module: raw.createShaderModule({ label, code: source }), layout, pipelineLayout };
  });
  const compiling = device.raw.createComputePipelineAsync({ label, layout: pipelineLayout, compute: { module } });
  device.onCompile?.(compiling);
  const pipeline = await compiling.catch((error: Error) => {
    throw new GpuError(`The kernel "${label}" did not compile:\n${error.message}`);
  });
  return { pipeline, layout };
}
