// Each kernel's time beside its FLOPs and its memory traffic, which is what a roofline analysis needs.

import type { Device } from "../gpu/device.ts";
import { assemble } from "../gpu/kernel.ts";
import type { Dispatch, Launch } from "../gpu/plan.ts";
import { ELEMENT_BYTES } from "../gpu/storage.ts";
import { fullName, timeDispatches } from "./dispatch-times.ts";
import { type Clock, clockOf, type Interval } from "./timer.ts";

/** One dispatch, as plain data. */
export interface Span extends Interval {
  readonly name: string;
  /** Counted for matmuls, attention and convolutions. The other kernels are memory-bound, and have 0. */
  readonly flops: number;
  /**
   * Each bound tensor counts once and in full, even if it is read twice (a matmul's tiles) or in part (an embedding).
   */
  readonly bytes: number;
}

/** Totals for one kernel name, averaged over the repeats. */
export interface KernelTime extends Omit<Span, "start"> {
  readonly dispatches: number;
}

export interface Profile {
  readonly clock: Clock;
  readonly repeats: number;
  /** Slowest first, each with the WGSL of every shader that ran under its name. */
  readonly kernels: readonly (KernelTime & { readonly shaders: readonly string[] })[];
}

/** Call it right after the dispatch is timed: attention's FLOPs depend on the mask of that run. */
export function spanOf({ launch, groups }: Dispatch, interval: Interval): Span {
  const { kernel, shader, epilogue, reads, writes } = launch;
  const moved = [...reads, ...writes, ...(epilogue === "accumulate" ? [writes[0]] : [])];
  const bytes = ELEMENT_BYTES * moved.reduce((sum, { size }) => sum + size, 0);
  const share = groups / shader.groups;
  return { ...interval, name: fullName(kernel), flops: share * (shader.flops?.() ?? 0), bytes: share * bytes };
}

/** Slowest first. `spans` cover `repeats` runs of the work. */
export function byKernel(spans: readonly Span[], repeats: number): KernelTime[] {
  return [...new Set(spans.map(({ name }) => name))]
    .map((name) => {
      const own = spans.filter((span) => span.name === name);
      const mean = (of: "ms" | "flops" | "bytes"): number => own.reduce((sum, span) => sum + span[of], 0) / repeats;
      return { name, dispatches: own.length / repeats, ms: mean("ms"), flops: mean("flops"), bytes: mean("bytes") };
    })
    .sort((a, b) => b.ms - a.ms);
}

/** Times every dispatch that `work` runs on the device, and repeats it while `again` returns true. */
export async function profile(
  device: Device,
  work: () => Promise<unknown>,
  again: (repeats: number) => boolean = () => false,
): Promise<Profile> {
  const spans: Span[] = [];
  const launches = new Set<Launch>();
  function onDispatch(dispatch: Dispatch, interval: Interval): void {
    spans.push(spanOf(dispatch, interval));
    launches.add(dispatch.launch);
  }
  let repeats = 0;
  do await timeDispatches(device, work, onDispatch);
  while (again(++repeats));

  const kernels = byKernel(spans, repeats).map((time) => {
    const own = [...launches].filter(({ kernel }) => fullName(kernel) === time.name);
    return { ...time, shaders: [...new Set(own.map((launch) => assemble(launch).source))] };
  });
  return { clock: clockOf(device), repeats, kernels };
}
