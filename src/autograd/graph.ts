// The graph: plain data that says which kernel makes which tensor. Most nodes make new values, and run only if
// something needs them. A node that changes a persistent tensor, such as a weight, is an *effect*, and always runs.

import { InputError } from "../errors.ts";
import type { Epilogue, Kernel } from "../gpu/kernel.ts";
import type { NumberType } from "../gpu/number-types.ts";
import { Persistent, type Region, type Storage, tick } from "../gpu/storage.ts";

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

/** What was being traced when a node was added. It changes no result, and is there to draw the graph by. */
export interface Site {
  readonly layer?: number;
  /** In backward, the forward value whose derivative this is part of. */
  readonly derives?: Value;
}

export interface Node {
  /** Later nodes have higher ids, so sorting by id gives an order in which they can run. */
  readonly id: number;
  readonly kernel: Kernel;
  readonly inputs: readonly Value[];
  readonly outputs: readonly Value[];
  readonly epilogue?: Epilogue;
  readonly site: Site;
}

/** Most values have one. Several nodes may each write a part of a value, and then all of them run if it is needed. */
const producers = new WeakMap<Storage, Node[]>();
let effects: Node[] | undefined;
let site: Site = {};

export function addNode(
  kernel: Kernel,
  inputs: readonly Value[],
  outputs: readonly Value[],
  epilogue?: Epilogue,
): void {
  const node = { id: tick(), kernel, inputs, outputs, epilogue: epilogue ?? (kernel.stores && "write"), site };
  for (const { region } of outputs) {
    if (region.storage instanceof Persistent) continue;
    if (!producers.has(region.storage)) producers.set(region.storage, []);
    producers.get(region.storage)?.push(node);
  }
  // A rank with no share of a collective's result must still take part in it.
  if (outputs.length > 0 && !outputs.some(({ region }) => region.storage instanceof Persistent)) return;
  if (!effects) throw new InputError("Weights can only be changed inside a function that was passed to compile().");
  effects.push(node);
}

/** Runs `trace`, and returns the effects that it added. */
export function collectEffects<T>(trace: () => T): { result: T; effects: Node[] } {
  const outer = effects;
  const collected: Node[] = [];
  effects = collected;
  try {
    return { result: trace(), effects: collected };
  } finally {
    effects = outer;
  }
}

/** The last node that writes a value, unless that is a persistent or an upload. */
export function producerOf({ region }: Value): Node | undefined {
  return producers.get(region.storage)?.at(-1);
}

/** Runs `trace`, and notes `inner` on the nodes that it adds. */
export function atSite<T>(inner: Site, trace: () => T): T {
  const outer = site;
  site = { ...outer, ...inner };
  try {
    return trace();
  } finally {
    site = outer;
  }
}

/** The nodes that these results and effects need, in order. */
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

/** The nodes as text that depends on nothing but the computation: not on ids, adapters or variants. */
export function describeGraph(nodes: readonly Node[]): string {
  const numbers = new Map<Storage, number>();
  const name = ({ shape, region: { storage } }: Value): string => {
    if (storage instanceof Persistent) return `persistent[${shape}]`;
    if (!numbers.has(storage)) numbers.set(storage, numbers.size);
    return `%${numbers.get(storage)}[${shape}]`;
  };
  const lines = nodes.map(
    ({ kernel, inputs, outputs }) =>
      `${kernel.name}(${inputs.map(name).join(", ")}) ${JSON.stringify(kernel.settings ?? {})} -> ${outputs.map(name)}`,
  );
  return lines.join("\n");
}
