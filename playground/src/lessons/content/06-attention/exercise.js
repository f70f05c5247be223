import { tensor } from "shadergrad";

// q and k are [tokens, width], and v has a row for each token.
export function causalAttention(q, k, v) {
  const [tokens, width] = q.shape;
  const mask = [];
  for (let query = 0; query < tokens; query++) {
    for (let key = 0; key < tokens; key++) mask.push(0);
  }
  const scores = q.matmul(k.transpose());
  const masked = scores.add(tensor(q.device, mask, [tokens, tokens]));
  return masked.softmax().matmul(v);
}
