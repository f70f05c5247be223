// ranks is a list of { gradient, tokens }: a tensor, and a number.
export function combine(ranks) {
  const parts = ranks.map(({ gradient }) => gradient.mul(1 / ranks.length));
  return parts.reduce((a, b) => a.add(b));
}
