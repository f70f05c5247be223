// x is the residual stream, [tokens, width]. The others are layers: call their forward.
export function mlpSublayer(x, { norm, gate, up, down }) {
  const normed = norm.forward(x);
  const hidden = gate.forward(normed).silu().mul(up.forward(normed));
  return x.add(down.forward(hidden));
}
