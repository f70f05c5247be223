// The compiler's pipeline: graph -> fusion -> mixed precision -> sharding -> kernel variants -> program. Reading a
// tensor and running a compiled step take this same path. A read just takes it once.

import { InputError } from "../errors.ts";
import type { Device } from "../gpu/device.ts";
import { type Exchange, exchangesOf } from "../gpu/distributed/messages.ts";
import { variantOf } from "../gpu/kernel.ts";
import { decode, type NumberType } from "../gpu/number-types.ts";
import type { Launch } from "../gpu/plan.ts";
import { Program } from "../gpu/program.ts";
import { type HostArray, Persistent, type Region, type Storage } from "../gpu/storage.ts";
import { readPersistent } from "../gpu/transfer.ts";
import { type Node, nodesFor, type Value } from "./graph.ts";
import { fuse } from "./passes/fuse.ts";
import { fuseProducts } from "./passes/fuse-products.ts";
import { autocast } from "./passes/mixed-precision.ts";
import { distribute } from "./passes/zero.ts";
import { Tensor } from "./tensor.ts";

export interface Built {
  readonly program: Program;
  /** The results, in buffers that outlast the run. */
  readonly results: readonly Tensor[];
  dispose(): void;
}

/** The nodes as they will run: fused, downcast, and with kernels that know the types of their tensors. */
export function lower(
  device: Device,
  nodes: readonly Node[],
  results: readonly Value[],
  precision = device.precision,
): Node[] {
  const typeOf = ({ dtype = "f32" }: Value): NumberType => (dtype === "u32" ? "f32" : dtype);
  const mixed = autocast(fuse(nodes, results), results, precision);
  // Fusing LoRA's matmul gains nothing on a CPU. It also changes the order in which weights are used, which under
  // ZeRO-3 must be the same on all ranks, even if only some of them are GPUs.
  const fusesProducts = device.capabilities.kernels === "gpu" && device.parallelism.zero < 3;
  return (fusesProducts ? fuseProducts(mixed, results) : mixed).map((node) => ({
    ...node,
    kernel: { ...node.kernel, types: { reads: node.inputs.map(typeOf), writes: node.outputs.map(typeOf) } },
  }));
}

export function build(
  device: Device,
  nodes: readonly Node[],
  results: readonly Tensor[],
  precision = device.precision,
): Built {
  const kept = new Map<Storage, Persistent>();
  for (const { storage } of results.map((result) => result.region)) {
    if (storage.kind === "transient") kept.set(storage, new Persistent(device, "a result", storage.size));
  }
  const place = ({ region }: Value): Region => ({ ...region, storage: kept.get(region.storage) ?? region.storage });
  const lowered = lower(device, nodes, results, precision);
  const graph = device.ranks.size > 1 ? distribute(lowered, device.parallelism.bf16) : lowered;
  const launches = graph.flatMap(({ kernel, inputs, outputs, epilogue }): (Launch | Exchange)[] => {
    const [reads, writes] = [inputs.map(place), outputs.map(place)];
    if (kernel.exchange) return exchangesOf(device, kernel.exchange, reads, writes);
    return [{ kernel, shader: kernel.shader(variantOf(device, kernel)), epilogue, reads, writes }];
  });
  const program = new Program(device, launches);
  return {
    program,
    results: results.map((result) => new Tensor(device, result.shape, result.dtype, place(result))),
    dispose() {
      program.dispose();
      for (const persistent of kept.values()) persistent.dispose();
    },
  };
}

export async function read(tensor: Tensor): Promise<HostArray> {
  const { storage, offset, size } = tensor.region;
  if (storage.kind === "upload") return storage.data.slice(offset, offset + size);
  if (storage.kind === "persistent") {
    const { dtype } = tensor;
    const words = new Uint32Array(size);
    await readPersistent(storage, offset, words);
    return dtype === "u32" ? words : decode(words, dtype);
  }
  const nodes = nodesFor([tensor]);
  const { program, results, dispose } = build(tensor.device, nodes, [tensor]);
  try {
    // A step may run while the shaders compile, so the check comes after that.
    await program.prepare();
    nodes.forEach(checkFresh);
    await program.run();
    return await read(results[0]);
  } finally {
    dispose();
  }
}

/** Tensors are lazy, so a read after their weights have changed would silently give a different value. */
function checkFresh({ id, kernel, inputs }: Node): void {
  if (!inputs.some(({ region: { storage } }) => storage instanceof Persistent && storage.changedAt > id)) return;
  throw new InputError(
    `This tensor comes from "${kernel.name}" on values that have changed since.\n` +
      "Read it before the next step, or return it from the compiled function.",
  );
}
