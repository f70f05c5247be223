// What the playground may import from this folder. The package exports the rest through src/index.ts.

export { checkGradients } from "./operation.ts";
