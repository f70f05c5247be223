// What the runner and the playground may import from this folder. The package does not export it.

export { attentionMaps, logitsAfter, tokenLogProbs } from "./inspect.ts";
export { profileStep, type StepChoice, withScratchTrainer } from "./scratch-step.ts";
export { type StepGraph, type StepNode, stepGraph } from "./step-graph.ts";
export { type BenchReport, benchOn } from "./suite.ts";
export { benchTable, markdownOf } from "./tables.ts";
