// The config of the part of a Gemma 3 that reads images: the SigLIP vision tower, the preprocessing of images for it,
// and the placeholder tokens that stand for them in the text.

import { z } from "zod";
import { InputError } from "../../errors.ts";
import { isJsonObject, jsonText } from "../../io/text.ts";
import { PROCESSOR_FILES, TEMPLATE_FILE } from "../../io/weight-files.ts";
import { checked, type Json } from "../../models/config.ts";
import { activation, count, layerCount, positive, unsupported } from "../../models/families/keys.ts";
import type { StackNames } from "../../models/stack-config.ts";
import type { VisionConfig } from "../../models/vision.ts";

const SIGLIP_NAMES: StackNames = {
  scheme: "siglip",
  roots: ["vision_tower.vision_model."],
  blocks: "encoder.layers",
  block: {
    mixerNorm: "layer_norm1",
    qkv: ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    output: "self_attn.out_proj",
    mlpNorm: "layer_norm2",
    up: "mlp.fc1",
    down: "mlp.fc2",
  },
  norm: "post_layernorm",
};

/** Resampling filters, in the order of Pillow's numbers for them. */
const FILTERS = ["nearest", "lanczos", "bilinear", "bicubic"] as const;

const id = z.int().nonnegative();
const channels = (number: z.ZodNumber) =>
  z.union([number.transform((value) => [value, value, value]), z.array(number).length(3)]).default([0.5, 0.5, 0.5]);

const OUTER = z.object({
  mm_tokens_per_image: count.default(256),
  boi_token_index: id.default(255_999),
  eoi_token_index: id.default(256_000),
  image_token_index: id.default(262_144),
  vision_config: z.object({
    model_type: z.literal("siglip_vision_model").optional(),
    hidden_size: count.default(768),
    intermediate_size: count.default(3072),
    num_hidden_layers: layerCount.default(12),
    num_attention_heads: count.default(12),
    num_channels: z.literal(3).optional(),
    image_size: count.default(224),
    patch_size: count.default(16),
    hidden_act: activation.prefault("gelu_pytorch_tanh"),
    layer_norm_eps: positive.default(1e-6),
  }),
});

const PROCESSOR = z.object({
  resample: z
    .int()
    .min(0)
    .max(FILTERS.length - 1)
    .default(2),
  do_rescale: z.boolean().default(true),
  rescale_factor: positive.default(1 / 255),
  do_normalize: z.boolean().default(true),
  image_mean: channels(z.number()),
  image_std: channels(positive),
  do_pan_and_scan: unsupported,
});

/** `json` is the whole config.json. The processor's own size is not read: the tower takes only one. */
export function parseVisionConfig(json: Json, processor: Json, where: string): VisionConfig {
  const { boi_token_id, eoi_token_id, image_token_id } = json;
  const spelled = { boi_token_index: boi_token_id, eoi_token_index: eoi_token_id, image_token_index: image_token_id };
  const { vision_config: c, ...outer } = checked(OUTER, { ...spelled, vision_config: {}, ...json }, where);
  const p = checked(PROCESSOR, processor, `The image processor of ${where}`);
  const [side, headWidth] = [Math.floor(c.image_size / c.patch_size), c.hidden_size / c.num_attention_heads];
  const tokensASide = Math.sqrt(outer.mm_tokens_per_image);
  if (side < 1 || !Number.isInteger(tokensASide) || side % tokensASide !== 0) {
    throw new InputError(
      `${where}: ${side} x ${side} patches cannot be pooled into mm_tokens_per_image (${outer.mm_tokens_per_image}). ` +
        "That must be a square whose side divides theirs.",
    );
  }
  if (headWidth % 2 !== 0) throw new InputError(`${where}: in vision_config, a head's width must be even.`);
  return {
    imageSize: c.image_size,
    patchSize: c.patch_size,
    resample: FILTERS[p.resample],
    rescale: p.do_rescale ? p.rescale_factor : 1,
    ...(p.do_normalize ? { mean: p.image_mean, std: p.image_std } : { mean: [0, 0, 0], std: [1, 1, 1] }),
    tower: {
      names: SIGLIP_NAMES,
      width: c.hidden_size,
      layers: c.num_hidden_layers,
      mixers: Array(c.num_hidden_layers).fill("attention"),
      heads: c.num_attention_heads,
      kvHeads: c.num_attention_heads,
      headWidth,
      qkNorm: false,
      hidden: c.intermediate_size,
      activation: c.hidden_act,
      gatedMlp: false,
      norm: "layer",
      normEps: c.layer_norm_eps,
      postNorms: false,
      bias: { qkv: true, output: true, mlp: true },
      attentionScale: 1 / Math.sqrt(headWidth),
      initStd: 1 / Math.sqrt(c.hidden_size),
    },
    tokens: outer.mm_tokens_per_image,
    ids: { start: outer.boi_token_index, end: outer.eoi_token_index, placeholder: outer.image_token_index },
  };
}

/** The config.json to save: the one that was read, with the language model's config, and `dtype` in every part. */
export function multimodalJson(whole: Json, text: Json, dtype: Json): Json {
  return {
    ...whole,
    architectures: ["Gemma3ForConditionalGeneration"],
    text_config: { ...text, ...dtype },
    vision_config: { ...(whole.vision_config as Json), ...dtype, vision_use_head: false },
    ...dtype,
  };
}

/** The image processor's settings, from the contents of PROCESSOR_FILES. */
export function processorIn([newer, older]: readonly (Json | undefined)[]): Json {
  return isJsonObject(newer?.image_processor) ? newer.image_processor : (older ?? {});
}

/** The files from which transformers makes a processor that prepares images as we do, beside those of a tokenizer. */
export function processorFiles(
  { imageSize, resample, rescale, mean, std, tokens }: VisionConfig,
  tokenizerFiles: Record<string, string> = {},
): Record<string, string> {
  // A processor does not look for its chat template in the tokenizer's config, where the published Gemma 3 has it.
  const template =
    tokenizerFiles[TEMPLATE_FILE] ?? JSON.parse(tokenizerFiles["tokenizer_config.json"] ?? "{}").chat_template;
  const shared = { processor_class: "Gemma3Processor", image_seq_length: tokens };
  const settings = {
    ...{ ...shared, image_processor_type: "Gemma3ImageProcessor", do_convert_rgb: true },
    ...{ do_resize: true, size: { height: imageSize, width: imageSize }, resample: FILTERS.indexOf(resample) },
    ...{ do_rescale: true, rescale_factor: rescale, do_normalize: true, image_mean: mean, image_std: std },
  };
  return {
    [PROCESSOR_FILES[0]]: jsonText(shared),
    [PROCESSOR_FILES[1]]: jsonText(settings),
    ...(typeof template === "string" && { [TEMPLATE_FILE]: template }),
  };
}
