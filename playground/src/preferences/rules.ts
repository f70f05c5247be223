// The rules that can pick in a person's place. This is what the page knows of them; scores.ts has their arithmetic.

export const RULES = {
  sentiment: { label: "Sentiment", score: "the sum of its words' ratings, each from -5 to 5" },
  letter: { label: "A banned letter", score: "minus the banned letters in every 100 characters" },
  brevity: { label: "Brevity", score: "minus its length in characters" },
};

export interface Rule {
  readonly name: keyof typeof RULES;
  /** For the rule that bans one. */
  readonly letter: string;
}

export function isLetter(text: string): boolean {
  return /^\p{L}$/u.test(text);
}

/** Who picks at an address: a rule, or the visitor. */
export function pickerAt({ rule = "", letter = "" }: Readonly<Record<string, string | undefined>>): Rule | "me" {
  if (rule === "me") return rule;
  return {
    name: Object.hasOwn(RULES, rule) ? (rule as Rule["name"]) : "sentiment",
    letter: isLetter(letter) ? letter : "e",
  };
}

/** Who picked the pairs of the run that was started at this address. Undefined if they were not made in the page. */
export function pickerOf(address: Readonly<Record<string, string>> | undefined): Rule | "me" | undefined {
  return address?.data === "samples" ? pickerAt(address) : undefined;
}

export function nameOfRule({ name, letter }: Rule): string {
  return `“${RULES[name].label}${name === "letter" ? `: ${letter}` : ""}”`;
}
