// Compiles, checks and times a kernel that a learner wrote. It uses WebGPU directly, so that the text in the editor is
// the whole shader. The bindings are the inputs, then the output, then the sizes.

import type { Device } from "../../../../src/index.ts";
import { demandBarriers } from "./barriers.ts";
import { adviceOn, demand, firstDifference, Mistake, rounded, type Slips } from "./check.ts";
import { withFuel } from "./fuel.ts";

export interface Problem {
  readonly inputs: readonly (readonly number[])[];
  readonly outputSize: number;
  readonly sizes: readonly number[];
  readonly groups: readonly [x: number, y?: number];
  /** The turns that one loop may take in one thread. */
  readonly fuel: number;
}

/** A NaN that no arithmetic gives. The output starts full of it, and so do spare elements after its end. */
const POISON = 0x7fc0dead;
const SPARE = 4096;
const TIMING_MS = 100;

export class Launch {
  private constructor(
    private readonly device: Device,
    private readonly code: string,
    private readonly problem: Problem,
    /** What the kernel wrote. */
    readonly output: Float32Array,
  ) {}

  /** Runs the kernel with its loops bounded. Only a launch that has ended in this way can be timed without bounds. */
  static async run(device: Device, code: string, problem: Problem): Promise<Launch> {
    await compile(device, code);
    demandBarriers(code);
    const fuelled = withFuel(code, problem.fuel);
    const module = await compile(device, fuelled.code).catch((error: Mistake) => {
      throw new Mistake(`This page could not bound the kernel's loops. Keep barriers in main. (${error.message})`);
    });
    const { dispatch, output, spent } = await bind(device, module, problem);
    await dispatch(1);
    const line = fuelled.lines[(await read(device, spent))[0]];
    if (line) throw new Mistake(`This loop was stopped after ${problem.fuel} turns. Does it ever end?`, { line });
    const words = await read(device, output);
    const stray = words.findIndex((word, at) => at >= problem.outputSize && word !== POISON);
    const bound = /\barrayLength\b/.test(code)
      ? "The buffers are longer than their data, so arrayLength is no bounds check."
      : "A bounds check is missing or too loose.";
    demand(stray < 0, `The kernel wrote element ${stray}, but the output has only ${problem.outputSize}. ${bound}`);

    const values = new Float32Array(words.buffer, 0, problem.outputSize);
    if (values.some((value, at) => Number.isNaN(value) && words[at] !== POISON)) {
      // If a NaN goes away with the NaN after the inputs, it came from there.
      const again = await bind(device, module, problem, 1);
      await again.dispatch(1);
      const others = new Float32Array((await read(device, again.output)).buffer);
      const tainted = values.findIndex((value, at) => Number.isNaN(value) && !Number.isNaN(others[at]));
      demand(tainted < 0, `Element ${tainted} uses a number from past the end of an input. ${bound}`);
    }
    return new Launch(device, code, problem, values);
  }

  /** `name` gives an element's name from its index. */
  compare(expected: readonly number[], name: (at: number) => string, slips: Slips = {}): void {
    const at = firstDifference(this.output, expected);
    if (at < 0) return;
    const added = /\]\s*\+=/.test(this.code) ? ", or only added to. The output does not start at zero" : "";
    demand(new Uint32Array(this.output.buffer)[at] !== POISON, `${name(at)} was never written${added}.`);
    const found = `${name(at)} is ${rounded(this.output[at])}, but float64 gives ${rounded(expected[at])}.`;
    throw new Mistake(`${found} ${adviceOn(this.output, slips)}`.trim());
  }

  async milliseconds(): Promise<number> {
    const { dispatch } = await bind(this.device, await compile(this.device, this.code), this.problem);
    return timePerRun(dispatch);
  }
}

/** `repeat` runs something that many times, and waits for the GPU. A fast GPU needs many runs to fill a timing. */
export async function timePerRun(repeat: (runs: number) => Promise<void>): Promise<number> {
  await repeat(1);
  for (let runs = 1; ; runs *= 4) {
    const start = performance.now();
    await repeat(runs);
    const ms = performance.now() - start;
    if (ms > TIMING_MS || runs > 1000) return ms / runs;
  }
}

export function adapterOf({ name, capabilities }: Device): string {
  return capabilities.software ? `${name}, a software adapter: it runs on the CPU` : name;
}

async function compile(device: Device, code: string): Promise<GPUShaderModule> {
  // The same errors come below, with their places.
  device.raw.pushErrorScope("validation");
  const module = device.raw.createShaderModule({ code });
  await device.raw.popErrorScope();
  const error = (await module.getCompilationInfo()).messages.find(({ type }) => type === "error");
  if (!error) return module;
  const { message, lineNum: line, linePos: column, length } = error;
  const advice = message.includes("uniform control flow")
    ? ". All threads must reach a barrier: none may return first."
    : "";
  // Firefox adds a prefix and a drawing of the line, which the editor already marks.
  const plain = message.replace(/^\s*Shader .*? error: |^ *(┌|\d+ │).*\n|^ *[│=][ │^]*\n?/gm, "").trim();
  throw new Mistake(plain + advice, line > 0 ? { line, column, length } : undefined);
}

/** Each input is followed by `padding`. NaN shows in the result even where it is multiplied by zero. */
async function bind(device: Device, module: GPUShaderModule, problem: Problem, padding = Number.NaN) {
  const { inputs, outputSize, sizes, groups } = problem;
  const padded = inputs.map((x) => {
    const data = new Float32Array(x.length + SPARE).fill(padding);
    data.set(x);
    return data;
  });
  const { STORAGE, UNIFORM, COPY_SRC, COPY_DST } = GPUBufferUsage;
  const { layout, bindGroups, output, spent } = await device.guard("while preparing the kernel", (raw) => {
    const entry = (type: GPUBufferBindingType, data: Float32Array<ArrayBuffer> | Uint32Array<ArrayBuffer>) => {
      const buffer = device.createBuffer("a lesson", data.byteLength, STORAGE | UNIFORM | COPY_SRC | COPY_DST);
      raw.queue.writeBuffer(buffer, 0, data);
      return { type, buffer };
    };
    const output = entry("storage", new Uint32Array(outputSize + SPARE).fill(POISON));
    const spent = entry("storage", Uint32Array.of(0xffffffff));
    const uniform = entry("uniform", Uint32Array.from([...sizes, 0, 0, 0, 0]));
    const sets = [[...padded.map((x) => entry("read-only-storage", x)), output, uniform], [spent]];
    const bindGroupLayouts = sets.map((set) =>
      raw.createBindGroupLayout({
        entries: set.map(({ type }, binding) => ({ binding, visibility: GPUShaderStage.COMPUTE, buffer: { type } })),
      }),
    );
    const bindGroups = sets.map((set, index) =>
      raw.createBindGroup({
        layout: bindGroupLayouts[index],
        entries: set.map(({ buffer }, binding) => ({ binding, resource: { buffer } })),
      }),
    );
    const layout = raw.createPipelineLayout({ bindGroupLayouts });
    return { layout, bindGroups, output: output.buffer, spent: spent.buffer };
  });
  const pipeline = await device.raw
    .createComputePipelineAsync({ layout, compute: { module, entryPoint: "main" } })
    .catch(({ message }: Error) => {
      throw new Mistake(`The kernel must be called main, and keep its bindings. WebGPU says: ${message}`);
    });

  async function dispatch(runs: number): Promise<void> {
    await device.guard("while running the kernel", (raw) => {
      const encoder = raw.createCommandEncoder();
      const pass = encoder.beginComputePass();
      pass.setPipeline(pipeline);
      for (const [index, group] of bindGroups.entries()) pass.setBindGroup(index, group);
      for (let run = 0; run < runs; run++) pass.dispatchWorkgroups(...groups);
      pass.end();
      raw.queue.submit([encoder.finish()]);
    });
    await device.finish();
  }
  return { dispatch, output, spent };
}

async function read(device: Device, buffer: GPUBuffer): Promise<Uint32Array> {
  const staging = await device.guard("while reading the kernel's output", (raw) => {
    const copy = device.createBuffer("a lesson", buffer.size, GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST);
    const encoder = raw.createCommandEncoder();
    encoder.copyBufferToBuffer(buffer, 0, copy, 0, buffer.size);
    raw.queue.submit([encoder.finish()]);
    return copy;
  });
  await device.wait(staging.mapAsync(GPUMapMode.READ));
  return new Uint32Array(staging.getMappedRange().slice(0));
}
