import fc from "fast-check";
import { expect, test } from "vitest";
import { BASELINE } from "../../src/gpu/device.ts";
import { type Launch, planLaunches, sharedSlots } from "../../src/gpu/plan.ts";
import { type Region, transient } from "../../src/gpu/storage.ts";
import { inSubmits, submitWork } from "../../src/gpu/submits.ts";

const uploaded = (size: number): Region => ({
  storage: { kind: "upload", data: new Float32Array(size) },
  offset: 0,
  size,
});

function launch(reads: Region[], writes: Region[], groups = 1, work = 0): Launch {
  const shader = { reads: {}, writes: {}, threads: 1, groups, work: () => work, code: "" };
  return { kernel: { name: "probe", shader: () => shader }, shader, reads, writes };
}

function chain(sizes: number[]): Launch[] {
  const values = sizes.map(transient);
  return values.slice(1).map((value, i) => launch([values[i]], [value]));
}

test("in any program, a value has room in its slot and keeps it until its last read", () => {
  const step = fc.record({ size: fc.integer({ min: 1, max: 50 }), picks: fc.array(fc.nat(), { maxLength: 3 }) });
  fc.assert(
    fc.property(fc.array(step, { minLength: 1, maxLength: 30 }), (steps) => {
      const values = [uploaded(7), uploaded(30)];
      const launches = steps.map(({ size, picks }) => {
        const reads = picks.map((pick) => values[pick % values.length]);
        values.push(transient(size));
        return launch(reads, values.slice(-1));
      });
      const { slots, slotOf } = planLaunches(launches, BASELINE);
      const holds = new Map(values.slice(0, 2).map(({ storage }) => [slotOf.get(storage), storage]));
      for (const { reads, writes } of launches) {
        for (const { storage } of writes) holds.set(slotOf.get(storage), storage);
        for (const { storage, size } of [...reads, ...writes]) {
          expect(holds.get(slotOf.get(storage))).toBe(storage);
          expect(slots[slotOf.get(storage) as number]).toBeGreaterThanOrEqual(size);
        }
      }
    }),
  );
});

test("a chain needs two slots, and programs share theirs", () => {
  const plans = [chain(Array(20).fill(8)), chain([2, 30, 2])].map((launches) => planLaunches(launches, BASELINE));
  expect(plans.map(({ slots }) => slots)).toEqual([
    [8, 8],
    [30, 2],
  ]);
  expect(sharedSlots(plans)).toEqual([30, 8]);
});

test("submits cover each group once, in order, within the limits on groups and work", () => {
  const launches = fc.array(
    fc.record({ groups: fc.integer({ min: 1, max: 300 }), submits: fc.double({ min: 0, max: 9, noNaN: true }) }),
    { minLength: 1 },
  );
  fc.assert(
    fc.property(launches, fc.integer({ min: 1, max: 200 }), fc.constantFrom(3e11, 5e13), (sizes, maxGroups, peak) => {
      const all = sizes.map(({ groups, submits }) => launch([], [transient(1)], groups, submits * submitWork(peak)));
      const { dispatches } = planLaunches(all, { ...BASELINE, maxGroups });
      const submits = inSubmits(dispatches, 0, dispatches.length, peak);
      const groups = submits
        .flat()
        .flatMap(({ launch, firstGroup, groups }) =>
          Array.from({ length: groups }, (_, i) => `${all.indexOf(launch)} ${firstGroup + i}`),
        );
      expect(groups).toEqual(sizes.flatMap(({ groups }, at) => Array.from({ length: groups }, (_, i) => `${at} ${i}`)));
      for (const slices of submits) {
        expect(new Set(slices.map(({ index }) => index)).size).toBe(slices.length);
        expect(Math.max(...slices.map(({ groups }) => groups))).toBeLessThanOrEqual(maxGroups);
        const work = slices.map(
          ({ launch: { shader }, groups }) => ((groups - 1) * (shader.work?.() ?? 0)) / shader.groups,
        );
        expect(work.reduce((a, b) => a + b)).toBeLessThanOrEqual(submitWork(peak));
      }
    }),
  );
});

test("a tensor above the binding limit is named", () => {
  expect(() => planLaunches(chain([256, 257]), { ...BASELINE, bindingBytes: 1024 })).toThrow(
    'A tensor of the operation "probe" needs 1,028 bytes, and this adapter binds at most 1,024 bytes.',
  );
});
