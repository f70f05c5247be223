// Several ranks in one process, on devices that share their shaders. Their collectives are plain arithmetic, and
// insist that every rank makes the same call.

import type { Device } from "../../src/gpu/device.ts";
import type { Collective } from "../../src/gpu/distributed/collective.ts";
import type { Host } from "../../src/host.ts";
import type { RunOptions } from "../../src/runs/built-in.ts";
import { runOn, sharedDevice } from "./fixtures.ts";

type Arrays = (Float32Array | Uint8Array)[];

const summed = new WeakMap<Arrays, Float32Array>();

function sums(arrays: Arrays): Float32Array {
  if (!summed.has(arrays)) {
    const total = new Float64Array(arrays[0].length);
    for (const array of arrays) for (let i = 0; i < total.length; i++) total[i] += array[i];
    summed.set(arrays, new Float32Array(total));
  }
  return summed.get(arrays) as Float32Array;
}

function part<T extends Arrays[number]>(array: T, rank: number, size: number): T {
  return array.subarray((rank * array.length) / size, ((rank + 1) * array.length) / size) as T;
}

/** `calls` gets a line for each call, with its length in elements. */
export function collectivesOf(size: number, calls: string[] = []): Collective[] {
  let waiting: { call: string; rank: number; array: Arrays[number]; done: () => void }[] = [];
  const meet = (
    rank: number,
    name: string,
    array: Arrays[number],
    work: (before: Arrays, own: Arrays[number], rank: number) => void,
  ) =>
    new Promise<void>((done, fail) => {
      const call = `${name} ${array.length}`;
      if (waiting.some((other) => other.call !== call)) return fail(new Error(`${call} met ${waiting[0].call}`));
      waiting.push({ call, rank, array, done });
      if (waiting.length < size) return;
      const all = waiting.sort((a, b) => a.rank - b.rank);
      const before = all.map(({ array }) => array.slice());
      waiting = [];
      calls.push(call);
      for (const { array, rank, done } of all) {
        work(before, array, rank);
        done();
      }
    });
  const eachPart =
    (from: (r: number, own: number) => number) => (before: Arrays, array: Arrays[number], own: number) => {
      for (const [r, theirs] of before.entries()) part(array, r, size).set(part(theirs, from(r, own), size));
    };
  return Array.from({ length: size }, (_, rank) => ({
    rank,
    size,
    allReduce: (values) => meet(rank, "allReduce", values, (before, array) => array.set(sums(before))),
    reduceScatter: (values) =>
      meet(rank, "reduceScatter", values, (before, array, own) =>
        part(array.fill(Number.NaN), own, size).set(part(sums(before), own, size)),
      ),
    allGather: (bytes) =>
      meet(
        rank,
        "allGather",
        bytes,
        eachPart((r) => r),
      ),
    allToAll: (bytes) =>
      meet(
        rank,
        "allToAll",
        bytes,
        eachPart((_, own) => own),
      ),
    broadcast: (bytes, root) => meet(rank, `broadcast from ${root}`, bytes, (before, array) => array.set(before[root])),
  }));
}

/** Only the last rank is told to stop. `hostOf` may change a rank's host. */
export async function runOnRanks(
  host: Host,
  size: number,
  options: RunOptions,
  { stopAt, hostOf }: { stopAt?: number; hostOf?: (rank: number) => Partial<Host> } = {},
) {
  const [calls, devices]: [string[], Device[]] = [[], []];
  const gpu = await sharedDevice();
  const outcomes = await Promise.allSettled(
    collectivesOf(size, calls).map((collective, rank) => {
      devices[rank] = gpu.lend();
      const own = { ...host, collective, openDevice: async () => devices[rank], ...hostOf?.(rank) };
      return runOn(own, options, rank === size - 1 ? stopAt : undefined);
    }),
  );
  const errors = outcomes.flatMap((outcome) => (outcome.status === "rejected" ? [outcome.reason] : []));
  if (errors.length > 0) throw new AggregateError(errors, errors.join("\n"), { cause: errors[0] });
  const ranks = outcomes.flatMap((outcome) => (outcome.status === "fulfilled" ? [outcome.value] : []));
  return { ...ranks[0], ranks, calls, devices };
}
