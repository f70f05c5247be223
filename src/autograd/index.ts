// What the runner and the playground may import from this folder. The package does not export it.

export { record, Tensor } from "./tensor.ts";
