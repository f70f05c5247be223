import { expect, test } from "vitest";
import { scoreOf } from "../../playground/src/preferences/scores.ts";
import { TOYS, testProblems } from "../../playground/src/toys/toys.ts";

test("the answers are right", () => {
  for (const { prompt, completion } of TOYS.sorting.rows(1))
    expect(completion).toBe([...prompt.slice(0, -1)].sort().join(""));
  for (const { prompt, completion } of TOYS.addition.rows(1)) {
    const [a, b] = prompt.split(/\D/).map(Number);
    expect(Number(completion.split(" ").at(-1))).toBe(a + b);
  }
  const example = [...TOYS.addition.rows(1), ...TOYS.addition.rows(2)].find(({ prompt }) => prompt === "47+38=");
  expect(TOYS.addition.about).toContain(`"${example?.completion}"`);
});

test.each(["sorting", "addition"] as const)("no seed trains on a test problem of %s, even reordered", (toy) => {
  const keyOf = ({ prompt }: { prompt: string }) => `${prompt.match(toy === "sorting" ? /\d/g : /\d+/g)?.sort()}`;
  const trained = new Set([0, 1, 2].flatMap((seed) => TOYS[toy].rows(seed).map(keyOf)));
  const tested = [0, 1, 7].flatMap((seed) => testProblems(toy, seed));
  expect(tested).toHaveLength(3 * 64);
  expect(tested.filter((row) => trained.has(keyOf(row)))).toEqual([]);
});

test.each(Object.entries(TOYS))("%s follows its seed, and fits its seqLen", (_, { rows, settings }) => {
  expect(rows(3)).toEqual(rows(3));
  expect(rows(3)).not.toEqual(rows(4));
  expect(Math.max(...rows(3).map((row) => (row.prompt + row.completion).length))).toBeLessThan(settings.seqLen ?? 0);
});

test("AFINN rates every verdict, and about half are good", () => {
  const verdicts = TOYS.reviews.rows(0).map(({ completion }) => completion.split(",")[0]);
  const scores = verdicts.map((verdict) => scoreOf({ name: "sentiment", letter: "e" }, verdict));
  expect(scores).not.toContain(0);
  expect(scores.filter((score) => score > 0).length / scores.length).toBeCloseTo(0.5, 1);
});
