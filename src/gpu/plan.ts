// The memory plan. A value needs a buffer only from the launch that writes it to the last launch that reads it, so
// values whose lifetimes do not meet take turns in one *slot*. The slots' sizes are the program's peak memory, known
// before anything runs.
//
// A slot is a whole buffer, not a range of a big one: WebGPU forbids a dispatch to read one range of a buffer and
// write another.

import { InputError } from "../errors.ts";
import type { Capabilities } from "./device.ts";
import { type Exchange, exchangeMemory } from "./distributed/exchange.ts";
import type { Chosen } from "./kernel.ts";
import { ELEMENT_BYTES, Persistent, type Region, type Storage } from "./storage.ts";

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
  /** Each with the number of dispatches that come before it. */
  readonly exchanges: readonly (Exchange & { readonly after: number })[];
  /** Sizes in elements, largest first. */
  readonly slots: readonly number[];
  readonly slotOf: ReadonlyMap<Storage, number>;
  readonly persistents: ReadonlySet<Persistent>;
}

/** Each dispatch has its own parameters, at the alignment that uniform buffers demand. */
export const PARAMETER_BYTES = 256;

export function planLaunches(launches: readonly (Launch | Exchange)[], capabilities: Capabilities): Plan {
  const lifetimes = new Map<Storage, Lifetime>();
  const persistents = new Set<Persistent>();
  const dispatches: Dispatch[] = [];
  const exchanges: Plan["exchanges"][number][] = [];
  launches.flatMap(inStages).forEach((launch, time) => {
    if ("call" in launch) exchanges.push({ ...launch, after: dispatches.length });
    else dispatches.push(...cut(launch, capabilities));
    for (const region of [...launch.reads, ...launch.writes]) {
      if ("kernel" in launch)
        checkBindable(`A tensor of the operation "${launch.kernel.name}"`, region.size, capabilities);
      const { storage } = region;
      if (storage instanceof Persistent) persistents.add(storage);
      else lifetimes.set(storage, { ...(lifetimes.get(storage) ?? birth(storage, time)), last: time });
    }
  });
  return { dispatches, exchanges, persistents, ...assignSlots(lifetimes) };
}

/** A shader with a `finish` is two launches. The second one gets the epilogue, with its inputs. */
function inStages(launch: Launch | Exchange): (Launch | Exchange)[] {
  if ("call" in launch || !launch.shader.finish) return [launch];
  const { kernel, shader, reads } = launch;
  const { scratch: size, shader: second } = launch.shader.finish;
  const scratch: Region = { storage: { kind: "transient", size }, offset: 0, size };
  const own = Object.keys(shader.reads).length;
  return [
    {
      kernel: { ...kernel, typed: { ...kernel.typed, writes: [] } },
      shader,
      epilogue: "write",
      reads: reads.slice(0, own),
      writes: [scratch],
    },
    {
      ...launch,
      kernel: { ...kernel, name: `${kernel.name} sum`, typed: { ...kernel.typed, reads: [] } },
      shader: second,
      reads: [scratch, ...reads.slice(own)],
    },
  ];
}

export function checkBindable(what: string, size: number, { bindingBytes }: Capabilities): void {
  if (size * ELEMENT_BYTES <= bindingBytes) return;
  const bytes = (count: number): string => `${count.toLocaleString("en-US")} bytes`;
  throw new InputError(
    `${what} needs ${bytes(size * ELEMENT_BYTES)}, and this adapter binds at most ${bytes(bindingBytes)}.\n` +
      "Use a smaller batch, sequence length or layer.",
  );
}

interface Lifetime {
  readonly size: number;
  readonly first: number;
  readonly last: number;
}

function birth(storage: Exclude<Storage, Persistent>, time: number): Omit<Lifetime, "last"> {
  // Uploads are all written before the first launch.
  return storage.kind === "upload" ? { size: storage.data.length, first: 0 } : { size: storage.size, first: time };
}

/** Largest value first, each into the smallest slot that is free for its whole life. */
function assignSlots(lifetimes: ReadonlyMap<Storage, Lifetime>): Pick<Plan, "slots" | "slotOf"> {
  const tenants: Lifetime[][] = [];
  const slotOf = new Map<Storage, number>();
  for (const [storage, life] of [...lifetimes].sort(([, a], [, b]) => b.size - a.size)) {
    let slot = tenants.findLastIndex((others) =>
      others.every(({ first, last }) => last < life.first || first > life.last),
    );
    if (slot < 0) slot = tenants.push([]) - 1;
    tenants[slot].push(life);
    slotOf.set(storage, slot);
  }
  return { slots: tenants.map(([largest]) => largest.size), slotOf };
}

/** Cuts a launch with too many groups for one dispatch. `submits.ts` cuts by work, as the program runs. */
function cut(launch: Launch, { maxGroups }: Capabilities): Dispatch[] {
  const { groups } = launch.shader;
  const count = Math.ceil(groups / maxGroups);
  const even = Math.ceil(groups / count);
  return Array.from({ length: count }, (_, at) => ({
    launch,
    firstGroup: at * even,
    groups: Math.min(even, groups - at * even),
  }));
}

/** The slots of a pool that all these plans share: they run one at a time, so each slot serves its largest use. */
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
