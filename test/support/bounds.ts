// A setup file that makes every test also check that no shader indexes outside a tensor or a workgroup array. The runner
// turns WebGPU's robustness off on a GPU, where such an access would read or overwrite other memory. With robustness on,
// the index is clamped and nothing shows. So each index is rewritten here to go through a check, which raises a flag.

import { afterEach, expect } from "vitest";
import { globals } from "webgpu";
import { hash32 } from "../../src/random.ts";

const { GPUAdapter, GPUDevice, GPUCommandEncoder, GPUBufferUsage, GPUMapMode, GPUShaderStage } = globals;

/** "kernel: array", by the index of its flag. That is a hash, so a shader is the same in every process, and is cached. */
const sites = new Map<number, string>();
const MOST_SITES = 2 ** 14;

const CHECK = `
@group(1) @binding(0) var<storage, read_write> outOfBounds: array<u32>;
var<private> faultySite: u32;

fn boundsChecked(index: u32, length: u32, site: u32) -> u32 {
  faultySite = select(faultySite, site, index >= length);
  return index;
}`;

function instrumented(code: string, label: string): string {
  const declared = code.matchAll(/var<(storage|workgroup)[^>]*> (\w+): array<(.*)>;/g);
  const lengths = new Map(
    [...declared].map(([, space, name, type]) => [
      name,
      space === "storage" ? `arrayLength(&${name})` : `u32(${type.split(", ").at(-1)})`,
    ]),
  );
  const closers: string[] = [];
  // A literal index is left alone: it is how the rows of a local block are named, which may share a tensor's name.
  const checked = code.replace(/\[\d+\]|(?<![\w.])(\w+)\[(?!\d+\])|\[|\]/g, (text, name) => {
    if (/^\[\d/.test(text)) return text;
    if (text === "]") return closers.pop() as string;
    if (!lengths.has(name)) return closers.push("]") ? text : "";
    const site = 1 + (hash32(...Buffer.from(label + name)) % (MOST_SITES - 1));
    sites.set(site, `${label}: ${name}`);
    closers.push(`), ${lengths.get(name)}, ${site})]`);
    return `${name}[boundsChecked(u32(`;
  });
  // A module ends with its entry point.
  return checked.replace(/}\s*$/, "outOfBounds[faultySite] = 1;\n}") + CHECK;
}

function wrap(prototype, method, around) {
  const original = prototype[method];
  prototype[method] = function (...args) {
    return around(this, original.bind(this), ...args);
  };
}

const states = new Map<GPUDevice, { flags: GPUBuffer; layout: GPUBindGroupLayout; group: GPUBindGroup }>();
const groups = new WeakMap<object, GPUBindGroup>();

wrap(GPUAdapter.prototype, "requestDevice", async (_, call, descriptor) => {
  const device = await call({
    ...descriptor,
    requiredLimits: { ...descriptor?.requiredLimits, maxStorageBuffersPerShaderStage: 9 },
  });
  const flags = device.createBuffer({
    size: 4 * MOST_SITES,
    usage: GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST,
  });
  const layout = device.createBindGroupLayout({
    entries: [{ binding: 0, visibility: GPUShaderStage.COMPUTE, buffer: { type: "storage" } }],
  });
  states.set(device, {
    flags,
    layout,
    group: device.createBindGroup({ layout, entries: [{ binding: 0, resource: { buffer: flags } }] }),
  });
  return device;
});
wrap(GPUDevice.prototype, "destroy", (device, call) => states.delete(device) && call());
wrap(GPUDevice.prototype, "createShaderModule", (_, call, { code, label }) =>
  call({ label, code: label ? instrumented(code, label) : code }),
);
wrap(GPUDevice.prototype, "createPipelineLayout", (device, call, { bindGroupLayouts }) =>
  call({ bindGroupLayouts: [...bindGroupLayouts, states.get(device)?.layout] }),
);
wrap(GPUDevice.prototype, "createCommandEncoder", (device, call, ...args) => {
  const encoder = call(...args);
  groups.set(encoder, states.get(device)?.group as GPUBindGroup);
  return encoder;
});
wrap(GPUCommandEncoder.prototype, "beginComputePass", (encoder, call, ...args) => {
  const pass = call(...args);
  pass.setBindGroup(1, groups.get(encoder));
  return pass;
});

/** The sites whose flags were raised since the last call. */
export async function takeViolations(): Promise<string[]> {
  const found: string[] = [];
  for (const [device, { flags }] of states) {
    const staging = device.createBuffer({ size: flags.size, usage: GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST });
    const encoder = device.createCommandEncoder();
    encoder.copyBufferToBuffer(flags, 0, staging, 0, flags.size);
    encoder.clearBuffer(flags);
    device.queue.submit([encoder.finish()]);
    await staging.mapAsync(GPUMapMode.READ);
    const raised = new Uint32Array(staging.getMappedRange());
    for (const [site, name] of sites) if (raised[site]) found.push(name);
    staging.destroy();
  }
  return found;
}

afterEach(async () => expect(await takeViolations(), "indices out of bounds").toEqual([]));
