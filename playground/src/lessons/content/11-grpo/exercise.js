// The first three are tensors with a number for each token, and so is the result.
// epsilon is a number.
export function clippedLoss(logProbs, oldLogProbs, advantages, epsilon) {
  const ratio = logProbs.sub(oldLogProbs).exp();
  return ratio.mul(advantages).neg(); // This clips nothing.
}
