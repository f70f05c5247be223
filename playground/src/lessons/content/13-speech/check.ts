import { type Check, demand, functionOf, rounded } from "../../sandbox/check.ts";

/** Each path, what it reads as, and the advice for getting it wrong. */
const CASES = [
  ["- do - re -", "do re", "The blanks must go."],
  ["do do - re re re", "do re", "A piece that lasts for several frames counts once."],
  ["so so - so la", "so so la", "A blank between two of the same keeps both."],
  ["do re do", "do re do", "Only neighbours merge."],
  ["- - -", "", "The blanks must go."],
];
/** Every frame of this model has the same chances. */
const CHANCES = { "-": 0.6, do: 0.3, re: 0.1 };
const FRAMES = 4;

export const exercise: Check = async (attempt) => {
  const collapse = functionOf(attempt, "collapse");
  function read(path: readonly string[]): string {
    const pieces = collapse([...path]);
    demand(Array.isArray(pieces), "collapse must return an array of pieces.");
    return pieces.join(" ");
  }
  for (const [path, text, advice] of CASES) {
    const actual = read(path.split(" "));
    demand(actual === text, `The path "${path}" gave "${actual}", not "${text}". ${advice}`);
  }

  let paths = [{ path: [] as string[], chance: 1 }];
  for (let frame = 0; frame < FRAMES; frame++) {
    paths = paths.flatMap(({ path, chance }) =>
      Object.entries(CHANCES).map(([piece, own]) => ({ path: [...path, piece], chance: chance * own })),
    );
  }
  const texts = new Map<string, number>();
  for (const { path, chance } of paths) texts.set(read(path), (texts.get(read(path)) ?? 0) + chance);
  const likeliest = [...texts].sort(([, a], [, b]) => b - a).slice(0, 6);
  attempt.draw.bars(
    "The likeliest texts, if each frame is 60% blank, 30% do and 10% re",
    Object.fromEntries(likeliest.map(([text, chance]) => [text || "(nothing)", chance])),
  );
  const [[best, chance]] = likeliest;
  return `The likeliest path is all blank, yet the paths of "${best}" add up to more: ${rounded(chance)}.`;
};
