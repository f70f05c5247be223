// The part of a Gemma 3 that reads images: the SigLIP tower, how pictures are prepared for it, and the tokens that
// stand for them in the text.

import { z } from "zod";
import { InputError } from "../../errors.ts";
import { isJsonObject, jsonText } from "../../io/text.ts";
import { PROCESSOR_FILES, TEMPLATE_FILE } from "../../io/weight-files.ts";
import { MAX_HEADS, MAX_LAYERS, MAX_MLP_WIDTH, MAX_PATCHES, MAX_WIDTH } from "../../limits.ts";
import { ACTIVATIONS, activation, checked, upTo } from "../../models/config.ts";
import type { VisionConfig } from "../../models/vision.ts";

type Json = Record<string, unknown>;

/** By Pillow's numbers. */
const FILTERS = ["nearest", "lanczos", "bilinear", "bicubic"] as const;

const id = z.int().nonnegative();
const channels = (number: z.ZodNumber) =>
  z.union([number.transform((value) => [value, value, value]), z.array(number).length(3)]).default([0.5, 0.5, 0.5]);

const OUTER = z.object({
  mm_tokens_per_image: upTo(MAX_PATCHES).default(256),
  boi_token_index: id.default(255_999),
  eoi_token_index: id.default(256_000),
  image_token_index: id.default(262_144),
  vision_config: z.object({
    model_type: z.literal("siglip_vision_model").optional(),
    hidden_size: upTo(MAX_WIDTH).default(768),
    intermediate_size: upTo(MAX_MLP_WIDTH).default(3072),
    num_hidden_layers: upTo(MAX_LAYERS).default(12),
    num_attention_heads: upTo(MAX_HEADS).default(12),
    num_channels: z.literal(3).optional(),
    image_size: upTo(4096).default(224),
    patch_size: upTo(128).default(16),
    hidden_act: activation.default("gelu_pytorch_tanh"),
    layer_norm_eps: z.number().positive().default(1e-6),
  }),
});

const PROCESSOR = z.object({
  resample: z
    .int()
    .min(0)
    .max(FILTERS.length - 1)
    .default(2),
  do_rescale: z.boolean().default(true),
  rescale_factor: z
    .number()
    .positive()
    .default(1 / 255),
  do_normalize: z.boolean().default(true),
  image_mean: channels(z.number()),
  image_std: channels(z.number().positive()),
  do_pan_and_scan: z.literal([false, null], "It must be off").optional(),
});

/** `json` is the whole config.json. The processor's own size is not read: the tower takes only one. */
export function parseVisionConfig(json: Json, processor: Json, where: string): VisionConfig {
  const { boi_token_id, eoi_token_id, image_token_id } = json;
  const spelled = { boi_token_index: boi_token_id, eoi_token_index: eoi_token_id, image_token_index: image_token_id };
  const { vision_config: c, ...outer } = checked(OUTER, { ...spelled, vision_config: {}, ...json }, where);
  const p = checked(PROCESSOR, processor, `The image processor of ${where}`);
  const [side, headWidth] = [Math.floor(c.image_size / c.patch_size), c.hidden_size / c.num_attention_heads];
  const tokensASide = Math.sqrt(outer.mm_tokens_per_image);
  if (side < 1 || side * side > MAX_PATCHES || !Number.isInteger(tokensASide) || side % tokensASide !== 0) {
    throw new InputError(
      `${where}: ${side} x ${side} patches cannot be pooled into mm_tokens_per_image (${outer.mm_tokens_per_image}). ` +
        `That must be a square whose side divides theirs, and there may be ${MAX_PATCHES} patches.`,
    );
  }
  if (headWidth % 2 !== 0) throw new InputError(`${where}: in vision_config, a head's width must be even.`);
  return {
    ...{ imageSize: c.image_size, patchSize: c.patch_size, resample: FILTERS[p.resample] },
    rescale: p.do_rescale ? p.rescale_factor : 1,
    ...(p.do_normalize ? { mean: p.image_mean, std: p.image_std } : { mean: [0, 0, 0], std: [1, 1, 1] }),
    tower: {
      naming: "siglip",
      ...{ width: c.hidden_size, layers: c.num_hidden_layers, hidden: c.intermediate_size },
      ...{ heads: c.num_attention_heads, kvHeads: c.num_attention_heads, headWidth },
      ...{ activation: ACTIVATIONS[c.hidden_act], gatedMlp: false, norm: "layer", normEps: c.layer_norm_eps },
      ...{ headNorms: false, outputNorms: false, bias: { qkv: true, output: true, mlp: true } },
      attentionScale: 1 / Math.sqrt(headWidth),
      initStd: 1 / Math.sqrt(c.hidden_size),
    },
    tokens: outer.mm_tokens_per_image,
    ids: { start: outer.boi_token_index, end: outer.eoi_token_index, placeholder: outer.image_token_index },
  };
}

/** The image processor's settings, from the contents of PROCESSOR_FILES. */
export function processorIn([newer, older]: readonly (Json | undefined)[]): Json {
  return isJsonObject(newer?.image_processor) ? newer.image_processor : (older ?? {});
}

/** The files from which transformers makes a processor that prepares pictures as we do, beside those of a tokenizer. */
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
