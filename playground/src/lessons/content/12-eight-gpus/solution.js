// ranks is a list of { gradient, tokens }: a tensor, and a number.
export function combine(ranks) {
  const total = ranks.reduce((sum, { tokens }) => sum + tokens, 0);
  const parts = ranks.map(({ gradient, tokens }) => gradient.mul(tokens / total));
  return parts.reduce((a, b) => a.add(b));
}
