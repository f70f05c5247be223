// Runs the variants of one tuning problem on the same inputs: each is checked for correctness, and then timed.

import { GpuError } from "../errors.ts";
import type { Device } from "../gpu/device.ts";
import { encode } from "../gpu/number-types.ts";
import type { Launch } from "../gpu/plan.ts";
import { Program } from "../gpu/program.ts";
import { Persistent, type Region } from "../gpu/storage.ts";
import { readPersistent, writePersistent } from "../gpu/transfer.ts";
import { timeProgram } from "../profiling/timer.ts";
import { faultOf, rootMeanSquare } from "./known-answer.ts";
import { noise } from "./known-answers.ts";
import type { TuningProblem } from "./problems.ts";

/** The work is repeated, in one submit, until that takes this long. */
const TIMING_MS = 15;
/** Bounds the repeats on a broken driver that executes nothing, and so never takes that long. */
const MAX_REPEATS = 4096;
/** A variant whose first timing is this many times the best is not timed again. */
const HOPELESS = 3;

export interface Outcome {
  readonly ms: number;
  readonly dispatches: number;
}

export class Trials {
  readonly #inputs: Persistent[] = [];
  /** The results of the first variant that passed its known-answer test. */
  #reference: readonly Float32Array[] | undefined;

  constructor(
    private readonly device: Device,
    private readonly problem: TuningProblem,
  ) {}

  /** Gives "late" if the shaders do not compile by the deadline, and "wrong" if they fail to, or give wrong results. */
  async run(
    variant: string,
    { deadline, toBeat = Infinity }: { deadline: number; toBeat?: number },
  ): Promise<Outcome | "late" | "wrong"> {
    if (performance.now() >= deadline) return "late";
    const { device, problem } = this;
    if (this.#inputs.length === 0) await this.#writeInputs();
    const whole = (storage: Persistent): Region => ({ storage, offset: 0, size: storage.size });
    const written = problem.launches.map(({ outputSizes }) =>
      outputSizes.map((size) => new Persistent(device, "tuning", size)),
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
      if (!(await endsBy(program.prepare(), deadline))) return "late";
      for (const { kernel } of launches) if (await faultOf(device, kernel, variant)) return "wrong";
      await program.run();
      const outputs = written.flat().map(({ size }) => new Float32Array(size));
      for (const [index, output] of written.flat().entries()) await readPersistent(output, 0, outputs[index]);
      this.#reference ??= outputs;
      if (!this.#agree(outputs, this.#reference)) return "wrong";
      return { ms: await time(program, toBeat), dispatches: program.plan.dispatches.length };
    } catch (error) {
      // A driver that cannot compile one variant can still train with another.
      if (!(error instanceof GpuError) || device.failure) throw error;
      return "wrong";
    } finally {
      program.dispose();
      for (const persistent of written.flat()) persistent.dispose();
    }
  }

  /** With 16-bit inputs a variant may round intermediate values to f16, so the tolerance is relative to the RMS. */
  #agree(actual: readonly Float32Array[], expected: readonly Float32Array[]): boolean {
    const isMixed = this.problem.launches.some(({ kernel }) => kernel.types?.reads.some((type) => type !== "f32"));
    return expected.every((values, index) => {
      const [tolerance, typical] = isMixed ? [4e-3, rootMeanSquare(values)] : [1e-3, 1];
      return values.every(
        (value, at) => Math.abs(actual[index][at] - value) <= tolerance * (typical + Math.abs(value)),
      );
    });
  }

  dispose(): void {
    for (const input of this.#inputs) input.dispose();
  }

  async #writeInputs(): Promise<void> {
    for (const [index, input] of this.problem.inputs.entries()) {
      const first = this.problem.launches.find(({ inputs }) => inputs.includes(index));
      const type = first?.kernel.types?.reads[first.inputs.indexOf(index)] ?? "f32";
      const halved = (size: number): Float32Array => noise(size, index).map((value) => value / 2);
      const values = typeof input === "number" ? encode(halved(input), type) : input;
      this.#inputs.push(new Persistent(this.device, "tuning input", values.length));
      await writePersistent(this.#inputs[index], 0, values);
    }
  }
}

/** Whether `work` ends by the deadline. A compilation cannot be cancelled, so a late one is left running. */
async function endsBy(work: Promise<unknown>, deadline: number): Promise<boolean> {
  let timer: ReturnType<typeof setTimeout> | undefined;
  const late = new Promise<boolean>((resolve) => {
    timer = setTimeout(() => resolve(false), deadline - performance.now());
  });
  return Promise.race([work.then(() => true), late]).finally(() => clearTimeout(timer));
}

/** The GPU time of one run, in ms. The host's clock decides the number of repeats, since the GPU's may be coarse. */
async function time(program: Program, toBeat: number): Promise<number> {
  for (let repeats = 1; ; ) {
    const start = performance.now();
    const ms = await timeProgram(program, repeats);
    const elapsed = performance.now() - start;
    if (elapsed >= TIMING_MS || repeats === MAX_REPEATS) {
      return ms < HOPELESS * toBeat ? Math.min(ms, await timeProgram(program, repeats)) : ms;
    }
    repeats = Math.min(MAX_REPEATS, Math.ceil(repeats * Math.max(2, TIMING_MS / Math.max(elapsed, 0.5))));
  }
}
