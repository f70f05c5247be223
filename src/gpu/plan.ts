// Static memory planning, in place of a caching allocator. A value needs a buffer only from the launch that writes it
// to the last launch that reads it, so values whose lifetimes do not overlap share one buffer, called a *slot*. The
// slots' sizes add up to the program's peak memory, which is therefore known before anything runs.
//
// A slot is a whole buffer, not a range of a big one: WebGPU forbids a dispatch to read one range of a buffer and write
// another.

import { BindingError } from "../errors.ts";
import type { Capabilities } from "./device.ts";
import { exchangeMemory } from "./distributed/exchange.ts";
import type { Exchange } from "./distributed/messages.ts";
import type { Chosen } from "./kernel.ts";
import { ELEMENT_BYTES, Persistent, type Region, type Storage, transient } from "./storage.ts";

/** A kernel in its chosen variant, with the memory that it reads and writes. */
export interface Launch extends Chosen {
  readonly reads: readonly Region[];
  readonly writes: readonly Region[];
}

/** Some of a launch's workgroups. Most launches are one dispatch. */
export interface Dispatch {
  readonly launch: Launch;
  readonly firstGroup: number;
  readonly groups: number;
}

export interface Plan {
  readonly dispatches: readonly Dispatch[];
  /** The collectives. `after` is the number of dispatches that precede one. */
  readonly exchanges: readonly (Exchange & { readonly after: number })[];
  /** Sizes in elements, largest first. */
  readonly slots: readonly number[];
  readonly slotOf: ReadonlyMap<Storage, number>;
  readonly persistents: ReadonlySet<Persistent>;
}

/** The stride of the dispatches' parameters in their uniform buffer, which is WebGPU's offset alignment. */
export const PARAMETER_BYTES = 256;

export function planLaunches(launches: readonly (Launch | Exchange)[], capabilities: Capabilities): Plan {
  const lifetimes = new Map<Storage, Lifetime>();
  const persistents = new Set<Persistent>();
  const dispatches: Dispatch[] = [];
  const exchanges: Plan["exchanges"][number][] = [];
  launches.flatMap(splitStages).forEach((launch, time) => {
    if ("call" in launch) exchanges.push({ ...launch, after: dispatches.length });
    else dispatches.push(...splitDispatches(launch, capabilities));
    for (const region of [...launch.reads, ...launch.writes]) {
      if ("kernel" in launch) {
        checkBindable(`A tensor of the operation "${launch.kernel.name}"`, region.size, capabilities);
      }
      const { storage } = region;
      if (storage instanceof Persistent) persistents.add(storage);
      // Uploads are all written before the first launch.
      else if (storage.kind === "upload") lifetimes.set(storage, { size: storage.data.length, first: 0, last: time });
      else lifetimes.set(storage, { size: storage.size, first: lifetimes.get(storage)?.first ?? time, last: time });
    }
  });
  return { dispatches, exchanges, persistents, ...assignSlots(lifetimes) };
}

/** A shader with a `finish`, such as a split-K matmul, is two launches. The second gets the epilogue and its inputs. */
function splitStages(launch: Launch | Exchange): (Launch | Exchange)[] {
  if ("call" in launch || !launch.shader.finish) return [launch];
  const { kernel, shader, reads } = launch;
  const { scratch: size, shader: second } = launch.shader.finish;
  const scratch = transient(size);
  const kernelReads = Object.keys(shader.reads).length;
  return [
    {
      kernel: { ...kernel, typed: { ...kernel.typed, writes: [] } },
      shader,
      epilogue: "write",
      reads: reads.slice(0, kernelReads),
      writes: [scratch],
    },
    {
      ...launch,
      kernel: { ...kernel, name: `${kernel.name} sum`, typed: { ...kernel.typed, reads: [] } },
      shader: second,
      reads: [scratch, ...reads.slice(kernelReads)],
    },
  ];
}

export function checkBindable(what: string, size: number, { bindingBytes }: Capabilities): void {
  if (size * ELEMENT_BYTES <= bindingBytes) return;
  const bytes = (count: number): string => `${count.toLocaleString("en-US")} bytes`;
  throw new BindingError(
    `${what} needs ${bytes(size * ELEMENT_BYTES)}, and this adapter binds at most ${bytes(bindingBytes)}.\n` +
      "Use a smaller batch, sequence length or layer.",
  );
}

interface Lifetime {
  readonly size: number;
  readonly first: number;
  readonly last: number;
}

/** Greedy by size: the largest value first, each into the smallest slot that is free for its whole lifetime. */
function assignSlots(lifetimes: ReadonlyMap<Storage, Lifetime>): Pick<Plan, "slots" | "slotOf"> {
  const occupants: Lifetime[][] = [];
  const slotOf = new Map<Storage, number>();
  for (const [storage, life] of [...lifetimes].sort(([, a], [, b]) => b.size - a.size)) {
    let slot = occupants.findLastIndex((others) =>
      others.every(({ first, last }) => last < life.first || first > life.last),
    );
    if (slot < 0) slot = occupants.push([]) - 1;
    occupants[slot].push(life);
    slotOf.set(storage, slot);
  }
  return { slots: occupants.map(([largest]) => largest.size), slotOf };
}

/** Splits a launch that exceeds WebGPU's limit on workgroups in a dispatch. `submits.ts` splits further, by time. */
function splitDispatches(launch: Launch, { maxGroups }: Capabilities): Dispatch[] {
  const { groups } = launch.shader;
  const count = Math.ceil(groups / maxGroups);
  const even = Math.ceil(groups / count);
  return Array.from({ length: count }, (_, at) => ({
    launch,
    firstGroup: at * even,
    groups: Math.min(even, groups - at * even),
  }));
}

/** The slot sizes when these plans share one pool. They run one at a time, so each slot fits its largest use. */
export function sharedSlots(plans: Iterable<Plan>): number[] {
  const sizes: number[] = [];
  for (const { slots } of plans) {
    for (const [slot, size] of slots.entries()) sizes[slot] = Math.max(sizes[slot] ?? 0, size);
  }
  return sizes;
}

/** The GPU memory that these plans need together. */
export function plannedBytes(plans: readonly Plan[], held: readonly Persistent[] = []): number {
  const persistents = new Set([...held, ...plans.flatMap((plan) => [...plan.persistents])]);
  const exchanged = exchangeMemory(plans.flatMap((plan) => plan.exchanges));
  const sizes = [exchanged, ...sharedSlots(plans), ...[...persistents].map((persistent) => persistent.size)];
  const dispatches = plans.reduce((sum, plan) => sum + plan.dispatches.length, 0);
  return sizes.reduce((sum, size) => sum + size, 0) * ELEMENT_BYTES + dispatches * PARAMETER_BYTES;
}
