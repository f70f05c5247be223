// The computation graph: plain data that says which kernel writes which tensor. Most nodes make new values, and run
// only if something needs them. A node that changes a persistent tensor, such as a weight, is an *effect*: it always
// runs.

import { InputError } from "../errors.ts";
import type { Epilogue, Kernel } from "../gpu/kernel.ts";
import type { NumberType } from "../gpu/number-types.ts";
import { Persistent, type Region, type Storage, tick } from "../gpu/storage.ts";
import { Context } from "./context.ts";

export type Shape = readonly number[];

export function sizeOf(shape: Shape): number {
  return shape.reduce((product, length) => product * length, 1);
}

/** Tensors are f32 or u32, except for the frozen matrices of a loaded model. */
export type Dtype = NumberType | "u32";

export interface Value {
  readonly shape: Shape;
  /** Default f32. */
  readonly dtype?: Dtype;
  readonly region: Region;
}

/**
 * Where in the model a node was traced. It changes no result. FSDP groups weights by it, and the graph is drawn by it.
 */
export interface Site {
  readonly layer?: number;
  /** In backward: the output of the forward operation that is being differentiated. */
  readonly derives?: Value;
}

export interface Node {
  /** Later nodes have higher ids, so sorting by id is a topological sort. */
  readonly id: number;
  readonly kernel: Kernel;
  readonly inputs: readonly Value[];
  readonly outputs: readonly Value[];
  readonly epilogue?: Epilogue;
  readonly site: Site;
}

/** The nodes that write each storage: usually one. If several each write a part, all run when the value is needed. */
const producers = new WeakMap<Storage, Node[]>();
const effects = new Context<Node[] | undefined>(undefined);
const site = new Context<Site>({});

export function addNode(
  kernel: Kernel,
  inputs: readonly Value[],
  outputs: readonly Value[],
  epilogue?: Epilogue,
): void {
  epilogue ??= kernel.stores && "write";
  const node = { id: tick(), kernel, inputs, outputs, epilogue, site: site.value };
  const storages = outputs.map(({ region }) => region.storage);
  const transients = storages.filter((storage) => !(storage instanceof Persistent));
  for (const storage of transients) producers.set(storage, [...(producers.get(storage) ?? []), node]);
  // A node with no output is an effect too: a rank must join a collective even if its shard of the result is empty.
  if (outputs.length > 0 && transients.length === outputs.length) return;
  if (!effects.value)
    throw new InputError("Weights can only be changed inside a function that was passed to compile().");
  effects.value.push(node);
}

/** Runs `trace`, and returns the effects that it added. */
export function collectEffects<T>(trace: () => T): { result: T; effects: Node[] } {
  const collected: Node[] = [];
  return { result: effects.with(collected, trace), effects: collected };
}

/** The last node that writes a value. Persistent and uploaded values have none. */
export function producerOf({ region }: Value): Node | undefined {
  return producers.get(region.storage)?.at(-1);
}

/** Runs `trace`, and tags the nodes that it adds with `inner`. */
export function atSite<T>(inner: Site, trace: () => T): T {
  return site.with({ ...site.value, ...inner }, trace);
}

/** The nodes that these results and effects need, in order. Leaving out the rest is dead-code elimination. */
export function nodesFor(results: readonly Value[], wanted: readonly Node[] = []): Node[] {
  const needed = new Set(wanted);
  const need = ({ region }: Value): void => {
    for (const producer of producers.get(region.storage) ?? []) needed.add(producer);
  };
  results.forEach(need);
  // A Set's iterator also visits what is added on the way.
  for (const node of needed) node.inputs.forEach(need);
  return [...needed].sort((a, b) => a.id - b.id);
}
