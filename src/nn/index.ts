// What users see as `nn`.

export { Embedding, LayerNorm, Linear, RMSNorm } from "./layers.ts";
export { Module } from "./module.ts";
