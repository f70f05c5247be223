import fc from "fast-check";
import { expect, test } from "vitest";
import { BASELINE } from "../../src/gpu/device.ts";
import { type Launch, planLaunches, SUBMIT_WORK, sharedSlots } from "../../src/gpu/plan.ts";
import type { Region } from "../../src/gpu/storage.ts";

const transient = (size: number): Region => ({ storage: { kind: "transient", size }, offset: 0, size });
const uploaded = (size: number): Region => ({
  storage: { kind: "upload", data: new Float32Array(size) },
  offset: 0,
  size,
});

function launch(reads: Region[], writes: Region[], groups = 1, work = 0): Launch {
  const shader = { reads: {}, writes: {}, lanes: 1, groups, work, code: "" };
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

test("dispatches cover each group once, within the limits on groups and work", () => {
  fc.assert(
    fc.property(
      fc.integer({ min: 1, max: 300 }),
      fc.integer({ min: 1, max: 20 }),
      fc.nat(50),
      (groups, maxGroups, submits) => {
        const work = submits * SUBMIT_WORK;
        let next = 0;
        for (const dispatch of planLaunches([launch([], [transient(1)], groups, work)], { ...BASELINE, maxGroups })
          .dispatches) {
          expect(dispatch.firstGroup).toBe(next);
          expect(dispatch.groups).toBeLessThanOrEqual(maxGroups);
          expect(((dispatch.groups - 1) * work) / groups).toBeLessThanOrEqual(SUBMIT_WORK);
          next += dispatch.groups;
        }
        expect(next).toBe(groups);
      },
    ),
  );
});

test("a tensor above the binding limit is named", () => {
  expect(() => planLaunches(chain([256, 257]), { ...BASELINE, bindingBytes: 1024 })).toThrow(
    'A tensor of the operation "probe" needs 1,028 bytes, and this adapter binds at most 1,024 bytes.',
  );
});
