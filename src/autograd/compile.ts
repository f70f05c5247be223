// A `Compiler` is like `jax.jit` or `torch.compile`: it traces a function once for each set of argument shapes, and from
// then on replays the program. Users have it as `compile`.

import { InputError } from "../errors.ts";
import type { Device, Precision } from "../gpu/device.ts";
import type { Kernel } from "../gpu/kernel.ts";
import type { Upload } from "../gpu/storage.ts";
import { uploaded } from "./create.ts";
import { collectEffects, type Node, nodesFor } from "./graph.ts";
import { type Built, build, lower, read } from "./run.ts";
import { Tensor } from "./tensor.ts";

/** A tensor, or arrays and plain objects of them. */
// biome-ignore lint/suspicious/noConfusingVoidType: a compiled function may return nothing.
export type Tensors = Tensor | void | readonly Tensors[] | { readonly [name: string]: Tensors };

function mapTensors<T>(tree: T, change: (tensor: Tensor) => unknown): T {
  if (tree === undefined) return tree;
  if (tree instanceof Tensor) return change(tree) as T;
  if (Array.isArray(tree)) return tree.map((branch) => mapTensors(branch, change)) as T;
  if (tree?.constructor === Object) {
    return Object.fromEntries(Object.entries(tree).map(([name, branch]) => [name, mapTensors(branch, change)])) as T;
  }
  throw new InputError(
    `A compiled function takes and returns tensors, not ${tree?.constructor?.name ?? tree}.\n` +
      "Wrap data with tensor(device, data, shape). The function cannot be async.",
  );
}

export function listTensors(tree: unknown): Tensor[] {
  const list: Tensor[] = [];
  mapTensors(tree, (tensor) => list.push(tensor));
  return list;
}

interface Trace<Result> {
  readonly device: Device;
  readonly nodes: readonly Node[];
  /** Placeholders for the arguments. Each run points them at its own data. */
  readonly inputs: readonly Upload[];
  readonly result: Result;
  built?: Built;
}

/**
 * A function and its programs. Tracing, building and running are separate, so that autotuning can come between them.
 */
export class Compiler<Args extends Tensors[], Result extends Tensors> {
  readonly #traces = new Map<string, Trace<Result>>();

  /** `precision` defaults to the device's. */
  constructor(
    private readonly body: (...args: Args) => Result,
    private readonly precision?: Precision,
  ) {}

  trace(args: Args, device: Device | undefined = listTensors(args)[0]?.device): Trace<Result> {
    const key = JSON.stringify(mapTensors(args, ({ dtype, shape }) => `${dtype} ${shape}`));
    const cached = this.#traces.get(key);
    if (cached) return cached;
    const placeholders = mapTensors(args, ({ device, dtype, size, shape, region: { storage, offset } }) => {
      // The data is kept so that a dry run can count attention's FLOPs from the mask.
      if (storage.kind === "upload") return uploaded(device, storage.data.subarray(offset, offset + size), shape);
      return uploaded(device, dtype === "u32" ? new Uint32Array(size) : new Float32Array(size), shape);
    });
    const { result, effects } = collectEffects(() => this.body(...placeholders));
    const results = listTensors(result);
    const owner = device ?? results[0]?.device ?? (effects[0]?.outputs[0] as Tensor | undefined)?.device;
    if (!owner) throw new InputError("A compiled function must return a tensor or change a parameter.");
    const inputs = listTensors(placeholders).map(({ region }) => region.storage as Upload);
    const trace = { device: owner, nodes: nodesFor(results, effects), inputs, result };
    this.#traces.set(key, trace);
    return trace;
  }

  /** For the autotuner, which must choose their variants before the program is built. */
  kernels(args: Args): Kernel[] {
    const { device, nodes, result } = this.trace(args);
    return lower(device, nodes, listTensors(result), this.precision).map(({ kernel }) => kernel);
  }

  build(args: Args): Built {
    const trace = this.trace(args);
    trace.built ??= build(trace.device, trace.nodes, listTensors(trace.result), this.precision);
    return trace.built;
  }

  /** Resolves when the work is submitted. Await one run before starting the next. */
  async run(args: Args): Promise<Result> {
    const { inputs, result } = this.trace(args);
    const { program, results } = this.build(args);
    for (const [index, argument] of listTensors(args).entries()) inputs[index].data = await read(argument);
    await program.run();
    let next = 0;
    return mapTensors(result, () => results[next++]);
  }

  /** Keeps the traces, which do not depend on the kernel variants. */
  discardPrograms(): void {
    for (const trace of this.#traces.values()) {
      trace.built?.dispose();
      trace.built = undefined;
    }
  }

  dispose(): void {
    this.discardPrograms();
    this.#traces.clear();
  }
}

/**
 * Keeps the host at most two steps ahead of the GPU. Call the result after each submit: it awaits the previous step.
 */
export function pacer(): (device: Device) => Promise<void> {
  let previous: Promise<void> | undefined;
  return async (device) => {
    const before = previous;
    previous = device.finish();
    // If it is never awaited, a failure shows in the next use of the device.
    previous.catch(() => {});
    await before;
  };
}
