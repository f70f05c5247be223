// Compiles each distinct WGSL module once for a device.

import { GpuError } from "../errors.ts";
import { type Device, perDevice } from "./device.ts";
import type { Module } from "./kernel.ts";

export interface Pipeline {
  readonly pipeline: GPUComputePipeline;
  readonly layout: GPUBindGroupLayout;
}

const cache = perDevice(() => new Map<string, Promise<Pipeline>>());

export function pipelineFor(device: Device, name: string, module: Module): Promise<Pipeline> {
  const pipeline = cache(device).get(module.source) ?? createPipeline(device, name, module);
  cache(device).set(module.source, pipeline);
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
  const pipeline = await device.raw
    .createComputePipelineAsync({ label, layout: pipelineLayout, compute: { module } })
    .catch((error: Error) => {
      throw new GpuError(`The kernel "${label}" did not compile:\n${error.message}`);
    });
  return { pipeline, layout };
}
