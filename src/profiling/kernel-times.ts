// What each kernel cost and what it did for that: its time beside its arithmetic and its memory traffic.

import type { Device } from "../gpu/device.ts";
import { assemble } from "../gpu/kernel.ts";
import type { Dispatch, Launch } from "../gpu/plan.ts";
import { ELEMENT_BYTES } from "../gpu/storage.ts";
import { type Clock, clockOf, fullName, type Interval, timeDispatches } from "./timer.ts";

/** One dispatch, as plain data. */
export interface Span extends Interval {
  readonly name: string;
  /** Those of matmuls, attention and convolutions. Other kernels do little besides moving their elements, and have 0. */
  readonly flops: number;
  /** Each tensor that it binds, once. A tile that is read again counts nothing, and a table counts whole. */
  readonly bytes: number;
}

/** Counts and times are for one go of the work. */
export interface KernelTime extends Omit<Span, "start"> {
  readonly dispatches: number;
}

export interface Profile {
  readonly clock: Clock;
  readonly repeats: number;
  /** The slowest first, with the WGSL of each form that it ran in. */
  readonly kernels: readonly (KernelTime & { readonly shaders: readonly string[] })[];
}

/** Call it as the dispatch is timed, when the mask is that of its run. */
export function spanOf({ launch, groups }: Dispatch, interval: Interval): Span {
  const { kernel, shader, epilogue, reads, writes } = launch;
  const moved = [...reads, ...writes, ...(epilogue === "accumulate" ? [writes[0]] : [])];
  const bytes = ELEMENT_BYTES * moved.reduce((sum, { size }) => sum + size, 0);
  const share = groups / shader.groups;
  return { ...interval, name: fullName(kernel), flops: share * (shader.flops?.() ?? 0), bytes: share * bytes };
}

/** The slowest first. `spans` are from this many goes of the work. */
export function byKernel(spans: readonly Span[], repeats: number): KernelTime[] {
  return [...new Set(spans.map(({ name }) => name))]
    .map((name) => {
      const own = spans.filter((span) => span.name === name);
      const mean = (of: "ms" | "flops" | "bytes"): number => own.reduce((sum, span) => sum + span[of], 0) / repeats;
      return { name, dispatches: own.length / repeats, ms: mean("ms"), flops: mean("flops"), bytes: mean("bytes") };
    })
    .sort((a, b) => b.ms - a.ms);
}

/** Times what `work` runs on the device, as `timeDispatches` does, and repeats it for as long as `again` says. */
export async function profile(
  device: Device,
  work: () => Promise<unknown>,
  again: (repeats: number) => boolean = () => false,
): Promise<Profile> {
  const spans: Span[] = [];
  const launches = new Set<Launch>();
  function see(dispatch: Dispatch, interval: Interval): void {
    spans.push(spanOf(dispatch, interval));
    launches.add(dispatch.launch);
  }
  let repeats = 0;
  do await timeDispatches(device, work, see);
  while (again(++repeats));

  const kernels = byKernel(spans, repeats).map((time) => {
    const own = [...launches].filter(({ kernel }) => fullName(kernel) === time.name);
    return { ...time, shaders: [...new Set(own.map((launch) => assemble(launch).source))] };
  });
  return { clock: clockOf(device), repeats, kernels };
}
