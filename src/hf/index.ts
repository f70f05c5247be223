// What the runner and the playground may import from this folder. The package does not export it.

export { CausalLM } from "./causal-lm.ts";
export { configOf, isFetched, type ModelSource, openModelSource, openTokenizer } from "./model-source.ts";
export { PRESETS } from "./presets.ts";
