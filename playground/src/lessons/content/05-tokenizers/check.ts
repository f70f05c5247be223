import { type Check, demand, functionOf } from "../../sandbox/check.ts";

const CASES = [
  { ids: [4, 8, 3, 4, 8], pair: [4, 8], merged: [300, 3, 300] },
  { ids: [8, 4, 4, 3, 8, 4], pair: [4, 8], merged: [8, 4, 4, 3, 8, 4] },
  { ids: [4, 4, 8, 8], pair: [4, 8], merged: [4, 300, 8] },
  { ids: [7, 7, 7, 7, 7], pair: [7, 7], merged: [300, 300, 7] },
  { ids: [], pair: [1, 2], merged: [] },
];
const TEXT = "the whale, the white whale, swam where the other whales were, and the whalers waited there";
const MERGES = 10;

function commonestPair(ids: readonly number[]): number[] {
  const pairs = ids.slice(1).map((right, i) => [ids[i], right]);
  const count = (pair: number[]): number => pairs.filter((other) => `${other}` === `${pair}`).length;
  return pairs.reduce((best, pair) => (count(pair) > count(best) ? pair : best));
}

export const exercise: Check = async (attempt) => {
  const merge = functionOf(attempt, "merge");
  for (const { ids, pair, merged } of CASES) {
    const [actual, expected] = [merge([...ids], ...pair, 300), merged].map((list) => JSON.stringify(list));
    demand(actual === expected, `Merging ${pair.join(" and ")} into 300 in [${ids}] gave ${actual}, not ${expected}.`);
  }

  const spellings = Array.from({ length: 256 }, (_, byte) => String.fromCharCode(byte));
  let ids = [...new TextEncoder().encode(TEXT)];
  while (spellings.length < 256 + MERGES) {
    const [left, right] = commonestPair(ids);
    ids = merge(ids, left, right, spellings.length) as number[];
    spellings.push(spellings[left] + spellings[right]);
  }
  const pieces = ids.map((id) => spellings[id]);
  attempt.draw.print("New tokens:", spellings.slice(256));
  attempt.draw.tokens(`After ${MERGES} of your merges`, pieces);
  demand(pieces.join("") === TEXT, "After some merges, the tokens no longer spell the text.");
  return `${TEXT.length} bytes became ${ids.length} tokens, which still spell the text.`;
};
