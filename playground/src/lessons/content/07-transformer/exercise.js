// x is the residual stream, [tokens, width]. The others are layers: call their forward.
export function mlpSublayer(x, { norm, gate, up, down }) {
  const hidden = up.forward(norm.forward(x)).relu();
  return down.forward(hidden);
}
