// policy and reference are each { chosen, rejected }: tensors that hold
// the log-probability of that answer, for each pair. beta is a number.
export function dpoLoss(policy, reference, beta) {
  const chosen = policy.chosen.sub(reference.chosen);
  const rejected = policy.rejected.sub(reference.rejected);
  const margin = chosen.sub(rejected).mul(beta);
  return margin.logSigmoid().neg().mean();
}
