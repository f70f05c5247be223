// Which weights Muon takes: the matrices inside a model, and not those at its two ends. They are found in the forward
// graph, so one rule serves decoders, LoRA adapters and a user's own model.

import type { Node } from "../autograd/graph.ts";
import type { Tensor } from "../autograd/tensor.ts";
import { InputError } from "../errors.ts";
import { overlap, type Storage } from "../gpu/storage.ts";
import type { Model } from "./model.ts";

/**
 * The trained matrices, each as its name has it, that lead to another matrix and whose rows are not looked up by index.
 * That leaves out output layers and embeddings.
 */
export function hiddenMatrices({ weights, trained }: Model, forward: readonly Node[]): Tensor[] {
  const matrices = weights.filter(({ shape }) => shape.length === 2);
  const [tables, inner] = [new Set<string>(), new Set<string>()];
  /** For each value, the last matrices on the ways to it. */
  const latest = new Map<Storage, string[]>();
  for (const { kernel, inputs, outputs } of forward) {
    const isRead = (piece: Tensor): boolean => inputs.some(({ region }) => overlap(region, piece.region));
    const read = matrices.filter(({ pieces }) => pieces.some(isRead)).map(({ name }) => name);
    const before = [...new Set(inputs.flatMap(({ region }) => latest.get(region.storage) ?? []))];
    if (kernel.indices) for (const name of read) tables.add(name);
    if (read.length > 0) for (const name of before) if (!read.includes(name)) inner.add(name);
    for (const { region } of outputs) latest.set(region.storage, read.length > 0 ? read : before);
  }
  const hidden = trained.filter(({ name }) => inner.has(name) && !tables.has(name));
  if (hidden.length > 0) return hidden.flatMap(({ pieces }) => pieces);
  throw new InputError(
    "`optimizer: muon` is for the matrices between a model's embeddings and its output layer, and this one trains none.\n" +
      "Use `optimizer: adamw`.",
  );
}
