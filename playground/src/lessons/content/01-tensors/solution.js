// Both are tensors of the same shape. The result is a tensor of one number.
export function meanSquaredError(prediction, target) {
  const error = prediction.sub(target);
  return error.mul(error).mean();
}
