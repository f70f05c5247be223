// policy and reference are each { chosen, rejected }: tensors that hold
// the log-probability of that answer, for each pair. beta is a number.
export function dpoLoss(policy, reference, beta) {
  const margin = policy.chosen.sub(policy.rejected);
  return margin.logSigmoid().neg().mean();
}
