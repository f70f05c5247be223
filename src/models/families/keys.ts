// The kinds of value that keys of config.json have, for the families' schemas.

import { z } from "zod";
import { MAX_LAYERS, MAX_VOCABULARY } from "../../limits.ts";

export const count = z.int().positive();
export const positive = z.number().positive();
export const layerCount = count.max(MAX_LAYERS, `It is over the limit of ${MAX_LAYERS}`);
export const vocabSize = count.max(MAX_VOCABULARY, `It is over the limit of ${MAX_VOCABULARY}`);

/** An option that would change the result and is not implemented. */
export const unsupported = z.literal([false, null], "It must be off").optional();

const ACTIVATIONS = {
  silu: "silu",
  swish: "silu",
  gelu: "gelu",
  gelu_new: "geluTanh",
  gelu_pytorch_tanh: "geluTanh",
} as const;

/** From transformers' name to ours. */
export const activation = z
  .enum(Object.keys(ACTIVATIONS) as (keyof typeof ACTIVATIONS)[])
  .transform((name) => ACTIVATIONS[name]);

export const ONE_TYPE_PER_LAYER = z.refine<{ layer_types?: string[] | null; num_hidden_layers: number }>(
  (c) => !c.layer_types || c.layer_types.length === c.num_hidden_layers,
  { path: ["layer_types"], error: "It must have one entry for each layer" },
);
