// PEFT's adapter_config.json, for LoRA. PEFT has many variants behind further keys; one that is on is refused by name.

import { z } from "zod";
import { InputError } from "../errors.ts";
import { checked } from "../models/config.ts";
import type { LoraConfig } from "./peft.ts";

const CONFIG = z.object({
  peft_type: z.literal("LORA", "Only LORA can be read"),
  task_type: z.literal("CAUSAL_LM", "It must be CAUSAL_LM").nullish(),
  r: z.int().positive().default(8),
  lora_alpha: z.number().positive().default(8),
  lora_dropout: z.number().min(0).lt(1).default(0),
  use_rslora: z.boolean().default(false),
  bias: z.literal("none", 'It must be "none"').optional(),
  // The other initializations, such as PiSSA, also change the base model.
  init_lora_weights: z
    .literal([true, false, "gaussian", "eva", "orthogonal"], "It changes the base model")
    .default(true),
  target_modules: z.union([z.string(), z.array(z.string()).min(1)]),
  exclude_modules: z.union([z.string(), z.array(z.string())]).nullish(),
  layers_to_transform: z.union([z.int(), z.array(z.int())]).nullish(),
  layers_pattern: z.union([z.string(), z.array(z.string())]).nullish(),
});

/** Keys that only describe the adapter, or that matter only beside another which is refused. */
const HARMLESS =
  /^(base_model_name_or_path|revision|peft_version|inference_mode|auto_mapping|fan_in_fan_out|megatron_core|qalora_group_size|eva_config|runtime_config|ensure_weight_tying)$/;

export function parseAdapterConfig(json: Record<string, unknown>, where: string): LoraConfig {
  const c = checked(CONFIG, json, where);
  for (const [key, value] of Object.entries(json)) {
    const isOff = value === null || value === false || (typeof value === "object" && Object.keys(value).length === 0);
    if (!(key in CONFIG.shape || HARMLESS.test(key) || isOff)) {
      throw new InputError(`${where}: "${key}" is set, and is not supported. Only plain LoRA and rsLoRA can be read.`);
    }
  }
  const init = c.init_lora_weights === "gaussian" ? "gaussian" : "default";
  return {
    rank: c.r,
    alpha: c.lora_alpha,
    dropout: c.lora_dropout,
    rslora: c.use_rslora,
    init,
    targets: c.target_modules,
    excluded: c.exclude_modules ?? undefined,
    layers: c.layers_to_transform ?? undefined,
    layersPattern: c.layers_pattern ?? undefined,
    saved: true,
  };
}

/** `transposed` says that the base model stores its matrices as [in, out], as GPT-2 does. */
export function adapterConfigJson(
  lora: LoraConfig,
  base: { name: string; revision?: string },
  transposed = false,
): Record<string, unknown> {
  return {
    peft_type: "LORA",
    task_type: "CAUSAL_LM",
    base_model_name_or_path: base.name,
    revision: base.revision,
    r: lora.rank,
    lora_alpha: lora.alpha,
    lora_dropout: lora.dropout,
    use_rslora: lora.rslora,
    init_lora_weights: lora.init === "gaussian" ? "gaussian" : true,
    target_modules: lora.targets,
    exclude_modules: lora.excluded,
    layers_to_transform: lora.layers,
    layers_pattern: lora.layersPattern,
    bias: "none",
    fan_in_fan_out: transposed,
    inference_mode: true,
  };
}
