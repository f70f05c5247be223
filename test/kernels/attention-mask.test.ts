import { expect, test } from "vitest";
import { encodeMask, type KeyRanges, TILE } from "../../src/kernels/attention/mask.ts";

/** For each key tile, the span of queries that needs no mask test. */
function fullyVisible(tokens: number, rangesOf: (query: number) => KeyRanges): number[][] {
  const tiles = Math.ceil(tokens / TILE);
  const entries = encodeMask(tokens, tokens, rangesOf).subarray(4 * (tokens + tiles));
  return Array.from({ length: tiles }, (_, tile) => [...entries.subarray(4 * tile + 2, 4 * tile + 4)]);
}

test.for<[string, (query: number) => KeyRanges, string]>([
  ["causal", (query) => [0, query + 1], "32,150 64,150 96,150 128,150 0,0"],
  ["a window", (query) => [Math.max(0, query - 70), query + 1], "32,64 64,96 96,128 128,150 0,0"],
  [
    "a second answer",
    (query) => (query < 96 ? [0, query + 1] : [0, 40, 96, query + 1]),
    "32,150 64,96 0,0 128,150 0,0",
  ],
  ["one query that sees nothing", (query) => (query === 70 ? [] : [0, 64]), "0,64 0,64 0,0 0,0 0,0"],
])("the queries that see all of a key tile: %s", ([, rangesOf, spans]) => {
  expect(fullyVisible(150, rangesOf).join(" ")).toBe(spans);
});
