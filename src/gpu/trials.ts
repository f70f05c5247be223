// Runs the variants of one tuning problem on the same inputs, and gives the time and the results of each.

import type { Device } from "./device.ts";
import type { TuningProblem } from "./kernel.ts";
import { encode } from "./number-types.ts";
import type { Launch } from "./plan.ts";
import { Program } from "./program.ts";
import { type Region, Resident } from "./storage.ts";
import { readResident, writeResident } from "./transfer.ts";

/** The work is repeated until it takes this long, which is well above the wait for a GPU's answer. */
const TIMING_MS = 15;
/** A variant whose first timing is this many times the best is not timed again. */
const HOPELESS = 3;

export interface Outcome {
  readonly ms: number;
  readonly dispatches: number;
  readonly outputs: readonly Float32Array[];
}

export class Trials {
  readonly #inputs: Resident[] = [];

  constructor(
    private readonly device: Device,
    private readonly problem: TuningProblem,
  ) {}

  /** Gives nothing if the shaders are not compiled by the deadline. */
  async run(
    variant: string,
    { deadline, toBeat = Infinity }: { deadline: number; toBeat?: number },
  ): Promise<Outcome | undefined> {
    if (performance.now() >= deadline) return undefined;
    const { device, problem } = this;
    if (this.#inputs.length === 0) await this.#writeInputs();
    const whole = (storage: Resident): Region => ({ storage, offset: 0, size: storage.size });
    const written = problem.launches.map(({ outputSizes }) =>
      outputSizes.map((size) => new Resident(device, "tuning", size)),
    );
    const launches = problem.launches.map(
      ({ kernel, inputs }, index): Launch => ({
        kernel,
        shader: kernel.shader(variant),
        epilogue: kernel.stores && "write",
        reads: inputs.map((input) => whole(this.#inputs[input])),
        writes: written[index].map(whole),
      }),
    );
    const program = new Program(device, launches);
    try {
      if (!(await endsBy(program.prepare(), deadline))) return undefined;
      await program.run();
      const outputs = written.flat().map(({ size }) => new Float32Array(size));
      for (const [index, output] of written.flat().entries()) await readResident(output, 0, outputs[index]);
      let runs = 1;
      let ms = await time(program, runs);
      while (ms * runs < TIMING_MS) {
        runs = Math.max(2 * runs, Math.ceil(TIMING_MS / Math.max(ms, 0.05)));
        ms = await time(program, runs);
      }
      if (ms < HOPELESS * toBeat) ms = Math.min(ms, await time(program, runs));
      return { ms, dispatches: program.plan.dispatches.length, outputs };
    } finally {
      program.dispose();
      for (const resident of written.flat()) resident.dispose();
    }
  }

  /** With narrow inputs a variant may round to f16 on the way, which costs a share of the outputs' usual size. */
  agree(actual: Outcome, expected: Outcome): boolean {
    const isNarrow = this.problem.launches.some(({ kernel }) => kernel.types?.reads.some((type) => type !== "f32"));
    return expected.outputs.every((values, index) => {
      const [tolerance, usual] = isNarrow ? [4e-3, rootMeanSquare(values)] : [1e-3, 1];
      const found = actual.outputs[index];
      return values.every((value, at) => Math.abs(found[at] - value) <= tolerance * (usual + Math.abs(value)));
    });
  }

  dispose(): void {
    for (const input of this.#inputs) input.dispose();
  }

  async #writeInputs(): Promise<void> {
    for (const [index, input] of this.problem.inputs.entries()) {
      const first = this.problem.launches.find(({ inputs }) => inputs.includes(index));
      const type = first?.kernel.types?.reads[first.inputs.indexOf(index)] ?? "f32";
      const values = typeof input === "number" ? encode(noise(input), type) : input;
      this.#inputs.push(new Resident(this.device, "tuning input", values.length));
      await writeResident(this.#inputs[index], 0, values);
    }
  }
}

/** A compiler cannot be stopped, but it need not be waited for. */
async function endsBy(work: Promise<unknown>, deadline: number): Promise<boolean> {
  let timer: ReturnType<typeof setTimeout> | undefined;
  const late = new Promise<boolean>((resolve) => {
    timer = setTimeout(() => resolve(false), deadline - performance.now());
  });
  return Promise.race([work.then(() => true), late]).finally(() => clearTimeout(timer));
}

async function time(program: Program, runs: number): Promise<number> {
  const start = performance.now();
  await Promise.all(Array.from({ length: runs }, () => program.run()));
  await program.device.finish();
  return (performance.now() - start) / runs;
}

function noise(size: number): Float32Array {
  return new Float32Array(size).map(() => Math.random() - 0.5);
}

function rootMeanSquare(values: Float32Array): number {
  return Math.sqrt(values.reduce((sum, value) => sum + value * value, 0) / values.length);
}
