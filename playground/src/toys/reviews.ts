// One-sentence reviews, good and bad, terse and wordy, so that each rule has something to prefer. AFINN-165 rates
// every adjective here, and about half of them have no "e". A word list is a crude judge: it also rates "jokes" as good.

const SUBJECTS = ["film", "book", "show", "play"];
const PARTS = ["plot", "cast", "story", "scenes", "ending", "jokes"];
const GOOD = ["good", "fun", "charming", "brilliant", "great", "lovely", "superb", "clever"];
const BAD = ["bad", "dull", "boring", "awful", "weak", "terrible", "dreadful", "lame"];

export const REVIEW_PROMPTS = SUBJECTS.map((subject) => `The ${subject} was`);

/** `draw(n)` gives a whole number below n. */
export function review(draw: (below: number) => number): { prompt: string; completion: string } {
  const pick = (list: readonly string[]): string => list[draw(list.length)];
  const mood = draw(2) ? GOOD : BAD;
  const first = pick(mood);
  const forms = [
    `${first}.`,
    `${pick(["so", "very", "truly"])} ${first}.`,
    `${first} and ${pick(mood.filter((word) => word !== first))}.`,
    `${first}, above all its ${pick(PARTS)}.`,
  ];
  return { prompt: pick(REVIEW_PROMPTS), completion: ` ${pick(forms)}` };
}
