import { record } from "shadergrad/internal";

export function softplus(x) {
  const y = x.detach().exp().add(1).log();
  return record([x], y, (dy) => [dy]); // This says that the slope is always 1.
}
