// Automatic mixed precision, like `torch.autocast`, as a rewrite of the fused graph. It knows no model.
//
//   1. The inputs and outputs of matmuls and attention are stored in 16 bits when every kernel that touches them
//      supports it. Norms, softmax and arithmetic read only f32, so the residual stream and the logits cannot overflow.
//   2. An operand that is still f32, such as a master weight, is downcast once. Gradients are accumulated in f32.
//   3. With fp8, activations that are saved for backward are kept as scaled 8-bit copies. Everything else is bf16.

import type { Precision } from "../../gpu/device.ts";
import { type Kernel, MAX_BINDINGS } from "../../gpu/kernel.ts";
import { type NumberType, wordsFor } from "../../gpu/number-types.ts";
import { ALIGNMENT, Persistent, type Storage, tick, transient } from "../../gpu/storage.ts";
import { castKernel, scaledCastKernel } from "../../kernels/cast.ts";
import { type Node, sizeOf, type Value } from "../graph.ts";
import { isWholeOutput, Rewrite } from "./rewrite.ts";

export function autocast(nodes: readonly Node[], results: readonly Value[], precision: Precision): readonly Node[] {
  if (precision === "f32") return nodes;
  const type = precision === "f16" ? "f16" : "bf16";
  const mixed = withCastOperands(withDowncastValues(nodes, results, type), type);
  return precision === "fp8" ? withSavedInFp8(mixed) : mixed;
}

function withDowncastValues(nodes: readonly Node[], results: readonly Value[], type: NumberType): Node[] {
  const wanted = new Set<Storage>();
  const mustStayF32 = new Set(results.map(({ region }) => region.storage));
  function visit({ region: { storage, offset, size } }: Value, isWanted = false, isSupported = false): void {
    if (isWanted) wanted.add(storage);
    // A slice must still start at an aligned offset once offsets are halved.
    if (!isSupported || size % 4 !== 0 || offset % (2 * ALIGNMENT) !== 0) mustStayF32.add(storage);
  }
  for (const { kernel, inputs, outputs } of nodes) {
    const { reads, writes, operands } = kernel.typed ?? {};
    for (const [at, input] of inputs.entries()) visit(input, operands?.includes(at), reads?.includes(at));
    for (const [at, output] of outputs.entries()) visit(output, operands !== undefined, writes?.includes(at));
  }
  const moved = new Map<Storage, Storage>();
  for (const storage of wanted) {
    if (storage.kind !== "transient" || mustStayF32.has(storage)) continue;
    moved.set(storage, transient(wordsFor(storage.size, type)).storage);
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
  const mixed = new Rewrite();

  function cast(input: Value, reader: Node): Value {
    const { storage, offset } = input.region;
    // Keeping copies of sharded weights would undo ZeRO-3's saving, so those are cast again for each use.
    const cached = storage instanceof Persistent && storage.shardAt(offset) ? undefined : copies.find(input);
    if (cached) return cached;
    const node = copies.make(input, reader);
    const writer = mixed.writerOf(input);
    if (writer && canStoreCopy(writer, input)) {
      const kernel = { ...writer.kernel, storesCopy: true };
      mixed.replace(mixed.writtenAt(input), { ...writer, kernel, outputs: [...writer.outputs, ...node.outputs] });
    } else mixed.append(node);
    return node.outputs[0];
  }

  for (const node of graph) {
    const inputs = node.inputs.map((input, at) =>
      node.kernel.typed?.operands?.includes(at) && (input.dtype ?? "f32") === "f32" ? cast(input, node) : input,
    );
    mixed.append({ ...node, inputs });
    for (const { region } of node.outputs) copies.forget(region.storage);
  }
  return mixed.nodes();
}

/** Whether the cast can be fused into the kernel that writes `value`, as for the residual stream's gradient. */
function canStoreCopy(writer: Node, value: Value): boolean {
  const { kernel, inputs, outputs, epilogue } = writer;
  // A kernel with a known-answer test is left alone, or the self-test would have to compile another shader.
  const isAble = kernel.stores === "dense" && kernel.typed?.writes?.includes(0) === true && !kernel.knownAnswer;
  const hasRoom = inputs.length + outputs.length < MAX_BINDINGS;
  return isAble && hasRoom && epilogue !== "accumulate" && isWholeOutput(writer, value);
}

/** Copies each saved activation to fp8 after its last use in forward, which frees the 16-bit value. */
function withSavedInFp8(nodes: readonly Node[]): Node[] {
  const lastOtherUse = new Map<Storage, number>();
  for (const [time, { kernel, inputs }] of nodes.entries()) {
    for (const [at, { region }] of inputs.entries()) {
      if (at !== kernel.typed?.saved) lastOtherUse.set(region.storage, time);
    }
  }
  const isPersistent = ({ region }: Value): boolean => region.storage instanceof Persistent;
  const weightCasts = nodes.filter(({ inputs }) => inputs.every(isPersistent));
  const weights = new Set(weightCasts.flatMap(({ outputs }) => outputs.map(({ region }) => region.storage)));
  const copies = new Copies(scaledCastKernel, "fp8");
  const after = nodes.map((): Node[] => []);
  const changed = nodes.map((node, time) => {
    const { saved } = node.kernel.typed ?? {};
    if (saved === undefined) return node;
    const value = node.inputs[saved];
    const lastUse = lastOtherUse.get(value.region.storage) ?? Infinity;
    // A copy saves nothing while the value itself has to stay.
    if (lastUse >= time || isPersistent(value) || weights.has(value.region.storage)) return node;
    if (!copies.find(value)) after[lastUse].push(copies.make(value, nodes[lastUse]));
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

  /** A write to a storage, such as the optimizer's, makes its copies stale. */
  forget(storage: Storage): void {
    this.#made.delete(storage);
  }

  make(of: Value, { site }: Node): Node {
    const count = sizeOf(of.shape);
    const size = wordsFor(Math.ceil(count / 4) * 4, this.type);
    const copy: Value = { shape: of.shape, dtype: this.type, region: transient(size) };
    this.#made.set(of.region.storage, [...(this.#made.get(of.region.storage) ?? []), { of, copy }]);
    return { id: tick(), kernel: this.kernelFor(count), inputs: [of], outputs: [copy], site };
  }
}
