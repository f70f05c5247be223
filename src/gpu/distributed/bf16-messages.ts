// Gradients that travel as bf16. The GPU rounds them before they leave and widens them when they are back, so half as many
// bytes cross the bus. No transport can add bf16: each rank collects its part from all, and adds those up in f32.

import { f32ToBf16 } from "../../io/floats.ts";
import type { Device } from "../device.ts";
import { assemble, type Module, type Types } from "../kernel.ts";
import { type Pipeline, pipelineFor } from "../pipelines.ts";
import { createStorageBuffer } from "../storage.ts";
import { bytesOf, type Collective } from "./collective.ts";

const THREADS = 256;

function conversion(types: Types): Module {
  const code = `fn run(group: u32, thread: u32) {
    let i = group * ${THREADS} + thread;
    if (i < arrayLength(&x)) {
      write_y(i, read_x(i));
    }
  }`;
  const shader = { reads: { x: "vec4f" }, writes: { y: "vec4f" }, lanes: THREADS, groups: 1, code };
  return assemble({
    kernel: { name: "cast", typed: { reads: [0], writes: [0] }, types, shader: () => shader },
    shader,
  });
}

/** A message on the GPU in both types. Each use lies within one submit, so all messages can share it. */
export class Converter {
  readonly floats: GPUBuffer;
  readonly halves: GPUBuffer;
  readonly #parameters: GPUBuffer;

  /** `size` counts elements, and is a multiple of 4. Call inside `device.guard`. */
  constructor(
    private readonly device: Device,
    private readonly pipelines: Record<"round" | "widen", Pipeline>,
    readonly size: number,
  ) {
    this.floats = createStorageBuffer(device, "exchange", size);
    this.halves = createStorageBuffer(device, "exchange", size / 2);
    this.#parameters = device.createBuffer("exchange", 16, GPUBufferUsage.UNIFORM);
  }

  static async compile(device: Device): Promise<Converter["pipelines"]> {
    return {
      round: await pipelineFor(device, "cast", conversion({ reads: ["f32"], writes: ["bf16"] })),
      widen: await pipelineFor(device, "cast", conversion({ reads: ["bf16"], writes: ["f32"] })),
    };
  }

  /** The first `count` elements, a multiple of 4. */
  encode(encoder: GPUCommandEncoder, direction: "round" | "widen", count: number): void {
    const { pipeline, layout } = this.pipelines[direction];
    const sides = [
      { buffer: this.floats, size: 4 * count },
      { buffer: this.halves, size: 2 * count },
    ];
    const resources = [...(direction === "round" ? sides : sides.reverse()), { buffer: this.#parameters }];
    const entries = resources.map((resource, binding) => ({ binding, resource }));
    const pass = encoder.beginComputePass();
    pass.setPipeline(pipeline);
    pass.setBindGroup(0, this.device.raw.createBindGroup({ layout, entries }));
    pass.dispatchWorkgroups(Math.ceil(count / 4 / THREADS));
    pass.end();
  }

  dispose(): void {
    for (const buffer of [this.floats, this.halves, this.#parameters]) this.device.destroyBuffer(buffer);
  }
}

/** Gives the f32 sums of this rank's part, in the ranks' order. `pairs` has two bf16 to a word, and is overwritten. */
export async function reduceScatterBf16(collective: Collective, pairs: Uint32Array): Promise<Float32Array> {
  await collective.allToAll(bytesOf(pairs));
  const words = pairs.length / collective.size;
  const sums = new Float32Array(2 * words);
  const bits = new Uint32Array(2);
  const pair = new Float32Array(bits.buffer);
  for (let part = 0; part < pairs.length; part += words) {
    for (let i = 0; i < words; i++) {
      bits[0] = pairs[part + i] << 16;
      bits[1] = pairs[part + i] & 0xffff0000;
      sums[2 * i] += pair[0];
      sums[2 * i + 1] += pair[1];
    }
  }
  return sums;
}

/** Replaces `pairs` by their sums over the ranks, rounded once. */
export async function allReduceBf16(collective: Collective, pairs: Uint32Array): Promise<void> {
  const own = f32ToBf16(await reduceScatterBf16(collective, pairs));
  bytesOf(pairs).set(bytesOf(own), collective.rank * own.byteLength);
  await collective.allGather(bytesOf(pairs));
}
