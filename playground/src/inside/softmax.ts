// From logits to the probabilities that the page shows.

/** The probability of an id when sampling at a temperature above zero. */
export function softmax(logits: Float32Array, temperature: number): (id: number) => number {
  const highest = logits.reduce((most, logit) => Math.max(most, logit));
  const weight = (logit: number): number => Math.exp((logit - highest) / temperature);
  const total = logits.reduce((sum, logit) => sum + weight(logit), 0);
  return (id) => weight(logits[id]) / total;
}

export function formatShare(share: number): string {
  return share < 0.001 ? "< 0.1%" : `${(100 * share).toFixed(1)}%`;
}
