// x is [tokens, inputs] and w is [outputs, inputs].
// a is [rank, inputs] and b is [outputs, rank]. alpha is a number.
export function loraLinear(x, w, a, b, alpha) {
  const frozen = x.matmul(w.transpose());
  const change = x.matmul(a.transpose()).matmul(b.transpose());
  return frozen.add(change.mul(alpha / a.shape[0]));
}
