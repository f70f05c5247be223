// Gradient compression, like DDP's bf16_compress_hook. The GPU downcasts gradients before they leave and upcasts the
// result, which halves the traffic. No transport can add bf16 numbers, so each rank collects its part from every rank
// with an all-to-all, and sums those in f32.

import { f32ToBf16 } from "../../io/floats.ts";
import { type Device, perDevice } from "../device.ts";
import { assemble, type Module, type Types } from "../kernel.ts";
import { type Pipeline, pipelineFor } from "../pipelines.ts";
import { createStorageBuffer, upload } from "../storage.ts";
import { bytesOf, type Collective } from "./collective.ts";
import { copy, type MessageFormat, uploadResult } from "./messages.ts";

const THREADS = 256;

export const BF16_MESSAGES: MessageFormat = {
  staged: ({ size }) => [{ at: 0, size: size / 2 }],
  scratchSize: ({ size }) => size + size / 2,
  prepare: ({ device, size }) => casterOf(device).reserve(size),

  stage({ device, size, reads, bufferOf }, encoder, staging) {
    const caster = casterOf(device);
    for (const piece of reads)
      copy(encoder, [bufferOf(piece.storage), piece.offset], [caster.f32, piece.at], piece.size);
    caster.cast(encoder, "down", size);
    copy(encoder, [caster.bf16, 0], [staging, 0], size / 2);
  },

  async send(exchange, collective, message) {
    const { device, call, size, partSize, writes, bufferOf } = exchange;
    const pairs = message.subarray(0, size / 2);
    const sums = await reduceScatterBf16(collective, pairs);
    if (call === "reduceScatter") return () => uploadResult(exchange, sums, collective.rank * partSize);
    // An all-reduce is a reduce-scatter followed by an all-gather.
    const rounded = bytesOf(f32ToBf16(sums));
    bytesOf(pairs).set(rounded, collective.rank * rounded.length);
    await collective.allGather(bytesOf(pairs));
    return () => {
      const caster = casterOf(device);
      upload(device, caster.bf16, 0, pairs);
      device.submit((encoder) => {
        caster.cast(encoder, "up", size);
        for (const to of writes) copy(encoder, [caster.f32, to.at], [bufferOf(to.storage), to.offset], to.size);
      });
    };
  },
};

function castModule(types: Types): Module {
  const code = `fn run(group: u32, thread: u32) {
    let i = group * ${THREADS} + thread;
    if (i < arrayLength(&x)) {
      write_y(i, read_x(i));
    }
  }`;
  const shader = { reads: { x: "vec4f" }, writes: { y: "vec4f" }, threads: THREADS, groups: 1, code };
  return assemble({
    kernel: { name: "cast", typed: { reads: [0], writes: [0] }, types, shader: () => shader },
    shader,
  });
}

/** One message on the GPU, in both types. It is filled and emptied within one submit, so all messages share it. */
class Caster {
  f32!: GPUBuffer;
  bf16!: GPUBuffer;
  #parameters!: GPUBuffer;
  #pipelines!: Record<"down" | "up", Pipeline>;
  #size = 0;

  constructor(private readonly device: Device) {}

  /** Makes room for `size` elements, a multiple of 4. Call it before any other use. */
  async reserve(size: number): Promise<void> {
    if (size <= this.#size) return;
    const { device } = this;
    this.#pipelines = {
      down: await pipelineFor(device, "cast", castModule({ reads: ["f32"], writes: ["bf16"] })),
      up: await pipelineFor(device, "cast", castModule({ reads: ["bf16"], writes: ["f32"] })),
    };
    await device.guard("while sending to the other ranks", () => {
      if (this.#size > 0) for (const buffer of [this.f32, this.bf16]) device.destroyBuffer(buffer);
      this.f32 = createStorageBuffer(device, "exchange", size);
      this.bf16 = createStorageBuffer(device, "exchange", size / 2);
      this.#parameters ??= device.createBuffer("exchange", 16, GPUBufferUsage.UNIFORM);
      this.#size = size;
    });
  }

  /** Casts the first `count` elements, a multiple of 4. */
  cast(encoder: GPUCommandEncoder, direction: "down" | "up", count: number): void {
    const { pipeline, layout } = this.#pipelines[direction];
    const f32 = { buffer: this.f32, size: 4 * count };
    const bf16 = { buffer: this.bf16, size: 2 * count };
    const resources = [...(direction === "down" ? [f32, bf16] : [bf16, f32]), { buffer: this.#parameters }];
    const pass = encoder.beginComputePass();
    pass.setPipeline(pipeline);
    pass.setBindGroup(0, this.device.createBindGroup("cast", layout, resources));
    pass.dispatchWorkgroups(Math.ceil(count / 4 / THREADS));
    pass.end();
  }
}

const casterOf = perDevice((device) => new Caster(device));

/** The f32 sums of this rank's part, added in rank order. `pairs` has two bf16 in each word, and is overwritten. */
async function reduceScatterBf16(collective: Collective, pairs: Uint32Array): Promise<Float32Array> {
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
