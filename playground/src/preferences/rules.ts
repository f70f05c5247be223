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
