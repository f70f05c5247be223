// Granite 3 is Llama with four constants from the maximal update parametrization (muP). They scale the embeddings, the
// attention logits, what each sublayer adds to the residual stream, and the output logits. Granite 4 may also have
// Mamba layers and experts. Without those, it differs only in its MLP's names and in that RoPE is optional.

import { z } from "zod";
import { checked, type DecoderNames, type Json, type ModelConfig } from "../config.ts";
import { parseRope } from "../rope.ts";
import { count, positive } from "./keys.ts";
import { LLAMA_DEFAULTS, LLAMA_KEYS, LLAMA_NAMES, llamaLike } from "./llama.ts";

const KEYS = LLAMA_KEYS.extend({
  mlp_bias: z.boolean().default(false),
  embedding_multiplier: positive.default(1),
  attention_multiplier: positive.default(1),
  residual_multiplier: positive.default(1),
  logits_scaling: positive.default(1),
});

const NO_MAMBA = "Every layer must be attention, and none Mamba";
const HYBRID_KEYS = z.object({
  layer_types: z.array(z.enum(["attention", "full_attention"], NO_MAMBA), NO_MAMBA),
  num_local_experts: z.literal(0, "It must be 0: there is no mixture of experts"),
  shared_intermediate_size: count.default(1024),
  position_embedding_type: z.enum(["rope", "nope"]).nullish(),
});

const HYBRID_NAMES: DecoderNames = {
  ...LLAMA_NAMES,
  scheme: "granitemoehybrid",
  block: { ...LLAMA_NAMES.block, up: "shared_mlp.input_linear", down: "shared_mlp.output_linear" },
};

export function granite(json: Json, where: string): ModelConfig {
  const c = checked(KEYS, { ...LLAMA_DEFAULTS, ...json }, where);
  return {
    ...llamaLike(c, parseRope(json, where)),
    embeddingScale: c.embedding_multiplier,
    attentionScale: c.attention_multiplier,
    residualScale: c.residual_multiplier,
    logitDivisor: c.logits_scaling,
  };
}

export function graniteMoeHybrid(json: Json, where: string): ModelConfig {
  const c = checked(HYBRID_KEYS, json, where);
  const config = granite({ ...json, intermediate_size: c.shared_intermediate_size, mlp_bias: false }, where);
  const nopeLayers = c.position_embedding_type === "rope" ? undefined : [...Array(config.layers).keys()];
  return { ...config, names: HYBRID_NAMES, nopeLayers };
}
