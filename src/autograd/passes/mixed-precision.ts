// Mixed precision, as a rewrite of the fused graph. It knows no model, so every task gets it.
//
//   1. A value that goes into or comes out of a product is stored in 16 bits, if its maker and all its readers can.
//      Norms, softmax and arithmetic read only f32. So the residual stream and the logits stay wide, and cannot overflow.
//   2. An operand that is still f32, such as a trained weight, is cast once. Gradients are still added up in f32.
//   3. With fp8, an activation that waits for backward does so as a scaled 8-bit copy. Everything else is bf16.

import type { Precision } from "../../gpu/device.ts";
import { type Kernel, MOST_BINDINGS } from "../../gpu/kernel.ts";
import { type NumberType, wordsFor } from "../../gpu/number-types.ts";
import { ALIGNMENT, Persistent, type Storage, tick } from "../../gpu/storage.ts";
import { castKernel, scaledCastKernel } from "../../kernels/cast.ts";
import { type Node, sizeOf, type Value } from "../graph.ts";

export function narrow(nodes: readonly Node[], results: readonly Value[], precision: Precision): readonly Node[] {
  if (precision === "f32") return nodes;
  const type = precision === "f16" ? "f16" : "bf16";
  const mixed = withCastOperands(withNarrowValues(nodes, results, type), type);
  return precision === "fp8" ? withSavedInFp8(mixed) : mixed;
}

function withNarrowValues(nodes: readonly Node[], results: readonly Value[], type: NumberType): Node[] {
  const wanted = new Set<Storage>();
  const wide = new Set(results.map(({ region }) => region.storage));
  function visit({ region: { storage, offset, size } }: Value, isWanted = false, isPossible = false): void {
    if (isWanted) wanted.add(storage);
    // Part of a value must still start where a binding can.
    if (!isPossible || size % 4 !== 0 || offset % (2 * ALIGNMENT) !== 0) wide.add(storage);
  }
  for (const { kernel, inputs, outputs } of nodes) {
    const { reads, writes, operands } = kernel.typed ?? {};
    for (const [at, input] of inputs.entries()) visit(input, operands?.includes(at), reads?.includes(at));
    for (const [at, output] of outputs.entries()) visit(output, operands !== undefined, writes?.includes(at));
  }
  const moved = new Map<Storage, Storage>();
  for (const storage of wanted) {
    if (storage.kind === "transient" && !wide.has(storage))
      moved.set(storage, { kind: "transient", size: wordsFor(storage.size, type) });
  }
  function move(value: Value): Value {
    const { storage, offset, size } = value.region;
    const to = moved.get(storage);
    const region = to && { storage: to, offset: wordsFor(offset, type), size: wordsFor(size, type) };
    return region ? { shape: value.shape, dtype: type, region } : value;
  }
  return nodes.map((node) => ({ ...node, inputs: node.inputs.map(move), outputs: node.outputs.map(move) }));
}

function withCastOperands(graph: readonly Node[], type: NumberType): Node[] {
  const copies = new Copies(castKernel, type);
  const nodes: Node[] = [];
  /** The place in `nodes` of the one that wrote each storage last. */
  const written = new Map<Storage, number>();

  function cast(input: Value, reader: Node): Value {
    const { storage, offset } = input.region;
    // Under ZeRO-3 no rank may keep all the weights, so those are cast anew for each use.
    const known = storage instanceof Persistent && storage.shardAt(offset) ? undefined : copies.find(input);
    if (known) return known;
    const node = copies.make(input, reader);
    const at = written.get(storage) ?? -1;
    const maker = nodes[at];
    if (canStoreCopy(maker, input)) {
      nodes[at] = {
        ...maker,
        kernel: { ...maker.kernel, storesCopy: true },
        outputs: [...maker.outputs, ...node.outputs],
      };
    } else nodes.push(node);
    return node.outputs[0];
  }

  for (const node of graph) {
    const inputs = node.inputs.map((input, at) =>
      node.kernel.typed?.operands?.includes(at) && (input.dtype ?? "f32") === "f32" ? cast(input, node) : input,
    );
    nodes.push({ ...node, inputs });
    for (const { region } of node.outputs) {
      copies.forget(region.storage);
      written.set(region.storage, nodes.length - 1);
    }
  }
  return nodes;
}

/** Whether `maker` can write the copy as it stores `value`, as for the residual stream's gradient. That saves a launch. */
function canStoreCopy(maker: Node | undefined, { region: { storage, size } }: Value): boolean {
  if (!maker || storage.kind !== "transient" || maker.epilogue === "accumulate") return false;
  const { kernel, inputs, outputs } = maker;
  // The self-test would have to compile another shader for a kernel that has a known answer.
  const isAble = kernel.stores === "dense" && kernel.typed?.writes?.includes(0) === true && !kernel.knownAnswer;
  const isWhole = storage.size === size && outputs[0].region.storage === storage && outputs[0].region.size === size;
  return isAble && isWhole && inputs.length + outputs.length < MOST_BINDINGS;
}

function withSavedInFp8(nodes: readonly Node[]): Node[] {
  const lastOtherUse = new Map<Storage, number>();
  for (const [time, { kernel, inputs }] of nodes.entries()) {
    for (const [at, { region }] of inputs.entries()) {
      if (at !== kernel.typed?.saved) lastOtherUse.set(region.storage, time);
    }
  }
  const isPersistent = ({ region }: Value): boolean => region.storage instanceof Persistent;
  const weights = new Set(
    nodes.flatMap(({ inputs, outputs }) =>
      inputs.every(isPersistent) ? outputs.map(({ region }) => region.storage) : [],
    ),
  );
  const copies = new Copies(scaledCastKernel, "fp8");
  const after = nodes.map((): Node[] => []);
  const changed = nodes.map((node, time) => {
    const { saved } = node.kernel.typed ?? {};
    if (saved === undefined) return node;
    const value = node.inputs[saved];
    const free = lastOtherUse.get(value.region.storage) ?? Infinity;
    // A copy saves nothing while the value itself has to stay.
    if (free >= time || isPersistent(value) || weights.has(value.region.storage)) return node;
    if (!copies.find(value)) after[free].push(copies.make(value, nodes[free]));
    return { ...node, inputs: node.inputs.with(saved, copies.find(value) as Value) };
  });
  return changed.flatMap((node, time) => [node, ...after[time]]);
}

/** The copies in one type that have been made so far. */
class Copies {
  readonly #made = new Map<Storage, { of: Value; copy: Value }[]>();

  constructor(
    private readonly kernelFor: (size: number) => Kernel,
    private readonly type: NumberType,
  ) {}

  find({ shape, region: { storage, offset, size } }: Value): Value | undefined {
    const found = this.#made.get(storage)?.find(({ of }) => of.region.offset === offset && of.region.size === size);
    return found && { ...found.copy, shape };
  }

  /** After a write to it, as by the optimizer. */
  forget(storage: Storage): void {
    this.#made.delete(storage);
  }

  make(of: Value, { site }: Node): Node {
    const count = sizeOf(of.shape);
    const size = wordsFor(Math.ceil(count / 4) * 4, this.type);
    const copy: Value = {
      shape: of.shape,
      dtype: this.type,
      region: { storage: { kind: "transient", size }, offset: 0, size },
    };
    this.#made.set(of.region.storage, [...(this.#made.get(of.region.storage) ?? []), { of, copy }]);
    return { id: tick(), kernel: this.kernelFor(count), inputs: [of], outputs: [copy], site };
  }
}
