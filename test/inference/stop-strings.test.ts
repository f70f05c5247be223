import fc from "fast-check";
import { expect, test } from "vitest";
import { untilStop } from "../../src/inference/generate.ts";

/** `taken` counts the pieces that were asked for. */
async function cut(pieces: string[], stops: string[]) {
  const [yielded, state]: [string[], { taken: number }] = [[], { taken: 0 }];
  async function* source() {
    for (const piece of pieces) {
      state.taken++;
      yield piece;
    }
  }
  for await (const piece of untilStop(source(), stops)) yielded.push(piece);
  return { yielded, ...state };
}

test("a stop string across pieces is held back, and ends the generation at once", async () => {
  const pieces = ["One.", "\nUs", "er", ": two", "more"];
  expect(await cut(pieces, ["\nUser:"])).toEqual({ yielded: ["One."], taken: 4 });
  expect((await cut(pieces, ["\nUsed"])).yielded).toEqual(["One.", "\nUser", ": two", "more"]);
  expect((await cut(pieces, ["more!"])).yielded.join("")).toBe(pieces.join(""));
});

test("the text does not depend on how the pieces divide it", () => {
  const text = (minLength: number) => fc.string({ unit: fc.constantFrom("a", "b", "🐋"), minLength, maxLength: 4 });
  return fc.assert(
    fc.asyncProperty(fc.array(text(0)), fc.array(text(1), { maxLength: 3 }), async (pieces, stops) => {
      let wanted = "";
      for (const char of pieces.join("")) {
        wanted += char;
        const lengths = stops.filter((stop) => wanted.endsWith(stop)).map(({ length }) => length);
        if (lengths.length === 0) continue;
        wanted = wanted.slice(0, -Math.max(...lengths));
        break;
      }
      const { yielded } = await cut(pieces, stops);
      expect([yielded.join(""), yielded.includes("")]).toEqual([wanted, false]);
    }),
  );
});
