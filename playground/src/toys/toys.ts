// Generated data for SFT and GRPO. Sorting and addition have one right answer, so a model's accuracy on them is exact.

import { hash32 } from "../../../src/random.ts";
import type { Settings } from "../../../src/runs/index.ts";
import { REVIEW_PROMPTS, review } from "./reviews.ts";

export interface Row {
  prompt: string;
  completion: string;
}

export interface Toy {
  label: string;
  about: string;
  rows(seed: number): Row[];
  /** Under these a nano model learns it briskly. */
  settings: Partial<Settings>;
  prompt: string;
}

type Draw = (below: number) => number;

/** `key` is the same for problems that differ only in their order. */
type Problem = Row & { key: number };

const PROBLEMS = {
  sorting(draw: Draw): Problem {
    const digits = Array.from({ length: 5 }, () => draw(10));
    const completion = digits.toSorted((a, b) => a - b).join("");
    return { prompt: `${digits.join("")}>`, completion, key: Number(completion) };
  },

  /** Column by column, as on paper: the ones, the tens with the carry, and the sum. */
  addition(draw: Draw): Problem {
    const [a, b] = [10 + draw(90), 10 + draw(90)];
    const column = (place: number, total: number): string =>
      `${String(a)[place]}${String(b)[place]}:${String(total).padStart(2, "0")}`;
    const steps = [column(1, (a % 10) + (b % 10)), column(0, Math.floor((a + b) / 10)), String(a + b).padStart(3, "0")];
    const completion = steps.join(" ");
    return { prompt: `${a}+${b}=`, completion, key: 100 * Math.min(a, b) + Math.max(a, b) };
  },
};

export type Puzzle = keyof typeof PROBLEMS;

export function isPuzzle(toy: string | undefined): toy is Puzzle {
  return Object.hasOwn(PROBLEMS, toy ?? "");
}

function drawsOf(seed: number): Draw {
  let count = 0;
  return (below) => hash32(seed, count++) % below;
}

/** One problem in eight is for testing, whatever the seed, so no run ever trains on it. */
function problems(puzzle: Puzzle, seed: number, count: number, forTesting: boolean): Row[] {
  const draw = drawsOf(seed);
  const rows = new Map<string, Row>();
  while (rows.size < count) {
    const { key, ...row } = PROBLEMS[puzzle](draw);
    if ((hash32(key) % 8 === 0) === forTesting) rows.set(row.prompt, row);
  }
  return [...rows.values()];
}

export function testProblems(puzzle: Puzzle, seed: number): Row[] {
  return problems(puzzle, seed, 64, true);
}

const BRISK: Partial<Settings> = {
  lr: 4e-3,
  schedule: "linear",
  warmupRatio: 0.1,
  adamBeta2: 0.95,
  seqLen: 64,
  tune: "off",
};
/** A strong weight decay wears away what the model knew of words. Without it, digits take several times as long. */
const FORGETFUL: Partial<Settings> = { ...BRISK, weightDecay: 1.5 };

export const TOYS: Record<"reviews" | Puzzle, Toy> = {
  reviews: {
    label: "Reviews",
    about: "One-sentence reviews, good and bad, terse and wordy.",
    rows(seed) {
      const draw = drawsOf(seed);
      return Array.from({ length: 2000 }, () => review(draw));
    },
    settings: { ...BRISK, maxSteps: 300, batchSize: 12 },
    prompt: REVIEW_PROMPTS[0],
  },
  sorting: {
    label: "Sorting",
    about: "Five digits, to be put in order.",
    rows: (seed) => problems("sorting", seed, 4000, false),
    settings: { ...FORGETFUL, maxSteps: 350, batchSize: 32 },
    prompt: "31415>",
  },
  addition: {
    label: "Addition",
    about:
      'Two numbers, added by column. 47+38 is answered "78:15 43:08 085": the ones, the tens with the carry, the sum.',
    rows: (seed) => problems("addition", seed, 4000, false),
    settings: { ...FORGETFUL, maxSteps: 550, batchSize: 16 },
    prompt: "47+38=",
  },
};
