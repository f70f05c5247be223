// What the editor lists. A test holds it to the Tensor class, which the page itself does not load.

export const TENSOR_METHODS = {
  "With a tensor or a number": [
    ...["add(other)", "sub(other)", "mul(other)", "div(other)", "pow(other)", "maximum(other)", "minimum(other)"],
    ...["clamp(min, max)", "greater(other)", "less(other)", "equal(other)"],
  ],
  "Each element": [
    ...["neg()", "abs()", "exp()", "log()", "sqrt()", "sin()", "cos()", "tanh()", "sigmoid()", "logSigmoid()"],
    ...["relu()", "silu()", "gelu()", "geluTanh()"],
  ],
  "Along axes": [
    ...["sum(axes, { keepdim })", "mean(axes, { keepdim })", "max(axes, { keepdim })", "min(axes, { keepdim })"],
    ...["argmax(axis, { keepdim })", "softmax(axis)", "logSoftmax(axis)", "matmul(other)"],
  ],
  Shapes: [
    ...["shape", "size", "reshape(shape)", "transpose(first, second)", "permute(order)", "squeeze(axes)"],
    ...["unsqueeze(axis)", "slice(start, end, axis)", "split(lengths, axis)", "gather(indices, axis)"],
  ],
  Gradients: ["backward().of(parameter)", "detach()"],
  Memory: ["await read()", "await item()", "await write(data)", "dispose()", "device", "dtype"],
};
