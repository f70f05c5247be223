// The first three are tensors with a number for each token, and so is the result.
// epsilon is a number.
export function clippedLoss(logProbs, oldLogProbs, advantages, epsilon) {
  const ratio = logProbs.sub(oldLogProbs).exp();
  const clipped = ratio.clamp(1 - epsilon, 1 + epsilon);
  return ratio.mul(advantages).minimum(clipped.mul(advantages)).neg();
}
