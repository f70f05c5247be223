import fc from "fast-check";
import { expect, test } from "vitest";
import { type BoardEvent, eventFileHeader, eventRecord, readEvents } from "../../server-runner/reporters/event-file.ts";

const fileOf = (events: BoardEvent[]): Buffer => Buffer.concat([eventFileHeader(1), ...events.map(eventRecord)]);

test("reads back any events", () => {
  const value = fc.oneof(fc.float(), fc.string({ unit: "grapheme", maxLength: 300 }), fc.constant("```\n````"));
  const values = fc.dictionary(fc.stringMatching(/^[a-z/]+$/), value, { minKeys: 1, noNullPrototype: true });
  const event = fc.record({ time: fc.double(), step: fc.maxSafeNat(), values });
  fc.assert(fc.property(fc.array(event), (events) => void expect(readEvents(fileOf(events))).toEqual(events)));
});

test("stops at a record that is torn or damaged", () => {
  const events = [1, 2].map((step) => ({ time: 5, step, values: { loss: 0.5 } }));
  const [first, whole] = [fileOf(events.slice(0, 1)).length, fileOf(events)];
  for (let end = first; end < whole.length; end++) expect(readEvents(whole.subarray(0, end))).toEqual([events[0]]);
  whole[whole.length - 6] ^= 1;
  expect(readEvents(whole)).toEqual([events[0]]);
  expect(readEvents(new Uint8Array(100))).toEqual([]);
});
