// The config files of a Parakeet model in transformers, read into a SpeechConfig and written from one. An absent key has
// transformers' default. Settings that transformers has no key for are under "shadergrad" in config.json, and default
// to NVIDIA's recipe.

import { z } from "zod";
import { InputError } from "../../errors.ts";
import { jsonText } from "../../io/text.ts";
import { PROCESSOR_FILES } from "../../io/weight-files.ts";
import { checked } from "../../models/config.ts";
import type { MelConfig, SpeechConfig } from "./config.ts";
import { NO_DROPOUT } from "./dropout.ts";
import { RECIPE_MASKING } from "./presets.ts";
import { checkSpeechConfig, maskingSection, only, section, VALUES } from "./schema.ts";

type Json = Record<string, unknown>;

const { count, fraction, dropout: rate } = VALUES;

const ENCODER = section(
  {
    width: ["hidden_size", count.default(1024)],
    layers: ["num_hidden_layers", VALUES.layers.default(24)],
    heads: ["num_attention_heads", count.default(8)],
    hidden: ["intermediate_size", count.default(4096)],
    linear: ["attention_bias", z.boolean().default(true)],
    convolution: ["convolution_bias", z.boolean().default(true)],
    kernel: ["conv_kernel_size", VALUES.odd.default(9)],
    subsampling: ["subsampling_factor", VALUES.powerOfTwo.default(8)],
    channels: ["subsampling_conv_channels", count.default(256)],
    mels: ["num_mel_bins", count.default(80)],
    scaleInput: ["scale_input", z.boolean().default(true)],
  },
  {
    model_type: only("parakeet_encoder"),
    hidden_act: only("silu", "swish"),
    subsampler_hidden_act: only("relu"),
    subsampling_conv_kernel_size: only(3),
    subsampling_conv_stride: only(2),
  },
);

/** In the encoder's section. */
const DROPOUT = section({
  input: ["dropout", rate.optional()],
  positions: ["dropout_positions", rate.default(0)],
  activation: ["activation_dropout", rate.optional()],
  attention: ["attention_dropout", rate.optional()],
});

const TRANSDUCER = section(
  {
    predictorWidth: ["decoder_hidden_size", count.default(640)],
    predictorLayers: ["num_decoder_layers", VALUES.layers.default(2)],
    maxSymbols: ["max_symbols_per_step", count.default(10)],
    durations: ["durations", VALUES.durations.default([0, 1, 2, 3, 4])],
  },
  { hidden_act: only("relu") },
);

const FEATURES = section(
  {
    mels: ["feature_size", count.default(80)],
    sampleRate: ["sampling_rate", VALUES.sampleRate.default(16_000)],
    hop: ["hop_length", count.min(2).default(160)],
    fftSize: ["n_fft", VALUES.powerOfTwo.default(512)],
    window: ["win_length", count.min(2).default(400)],
    preemphasis: ["preemphasis", VALUES.preemphasis],
  },
  { feature_extractor_type: only("ParakeetFeatureExtractor") },
);

// These three share the "shadergrad" section.
const MORE_DROPOUT = section({
  residual: ["residual_dropout", rate.default(0)],
  predictor: ["decoder_dropout", rate.default(0)],
  joint: ["joint_dropout", rate.default(0)],
});
const MASKING = maskingSection(RECIPE_MASKING);
const EXTRAS = section({
  dither: ["dither", fraction.default(1e-5)],
  /** In a transducer's config, its presence means that there is a CTC head too. */
  ctcWeight: ["ctc_loss_weight", fraction.optional()],
  jointWidth: ["joint_hidden_size", count.optional()],
  sigma: ["sigma", fraction.default(0.02)],
  omega: ["omega", fraction.default(0.1)],
  perToken: ["loss_per_token", z.boolean().default(true)],
});

const RATES = z.object({ encoder_config: DROPOUT.schema.prefault({}), shadergrad: MORE_DROPOUT.schema.optional() });

const COMMON = z.object({
  encoder_config: ENCODER.schema.prefault({}),
  shadergrad: MASKING.schema.and(EXTRAS.schema).prefault({}),
  quantization_config: only(null),
  vocab_size: VALUES.vocabSize.min(2).optional(),
});

/** `features` is one of PROCESSOR_FILES, if there is one. `where` names a file in errors. */
export function parseParakeetConfig(json: Json, where: string, features?: { json: Json; where: string }): SpeechConfig {
  const type = json.model_type;
  if (type !== "parakeet_ctc" && type !== "parakeet_tdt") {
    throw new InputError(
      `${where}: the model_type ${JSON.stringify(type)} is not a supported speech model. ` +
        "These are: parakeet_ctc, parakeet_tdt. For a language model, use runner pretrain, sft, dpo or generate.",
    );
  }
  const common = checked(COMMON, json, where);
  const { linear, convolution, subsampling, mels, ...sizes } = common.encoder_config;
  const { dither, ctcWeight, jointWidth, sigma, omega, perToken, ...masking } = common.shadergrad;
  const tdt = type === "parakeet_tdt" ? checked(TRANSDUCER.schema, json, where) : undefined;
  const weight = tdt ? ctcWeight : 1;

  // transformers counts the blank in vocab_size.
  const [blankKey, defaultBlank] = tdt ? ["blank_token_id", 8192] : ["pad_token_id", 1024];
  const vocabSize = (common.vocab_size ?? defaultBlank + 1) - 1;
  if ((json[blankKey] ?? defaultBlank) !== vocabSize) {
    throw new InputError(`${where}: "${blankKey}" is the blank, and must be the last id, ${vocabSize}.`);
  }
  const config: SpeechConfig = {
    ...sizes,
    mel: { ...melOf(mels, features), dither },
    masking,
    dropout: dropoutOf(json, where),
    stages: Math.round(Math.log2(subsampling)),
    bias: { linear, convolution },
    vocabSize,
    ctc: weight === undefined ? undefined : { weight },
    tdt: tdt && { ...tdt, jointWidth: jointWidth ?? tdt.predictorWidth, sigma, omega, perToken },
  };
  return checkSpeechConfig(config, where);
}

/** transformers' default rate is 0.1. A config of ours that states none is of a model that had no dropout. */
function dropoutOf(json: Json, where: string): SpeechConfig["dropout"] {
  const { encoder_config: rates, shadergrad: more } = checked(RATES, json, where);
  const absent = more ? 0 : 0.1;
  const { input = absent, activation = absent, attention = absent, positions } = rates;
  return { ...NO_DROPOUT, ...more, input, positions, activation, attention };
}

function melOf(mels: number, file?: { json: Json; where: string }): Omit<MelConfig, "dither"> {
  const { json, where } = file ?? { json: { feature_size: mels } as Json, where: "" };
  const mel = checked(FEATURES.schema, json.feature_extractor ?? json, where);
  if (mel.mels === mels) return mel;
  throw new InputError(`${where}: "feature_size" is ${mel.mels}, but the model takes ${mels} mel bins.`);
}

/** The text of each config file. A hybrid model is written as a ParakeetForTDT with an extra CTC head. */
export function parakeetConfigFiles(config: SpeechConfig, dtype: string): Record<string, string> {
  const { mel, masking, dropout, bias, stages, tdt, ctc, vocabSize: blank } = config;
  const encoder = ENCODER.write({ ...config, ...bias, subsampling: 2 ** stages, mels: mel.mels });
  const extras = EXTRAS.write({ ...tdt, dither: mel.dither, ctcWeight: tdt && ctc?.weight });
  return {
    "config.json": jsonText({
      architectures: [tdt ? "ParakeetForTDT" : "ParakeetForCTC"],
      model_type: tdt ? "parakeet_tdt" : "parakeet_ctc",
      dtype,
      vocab_size: blank + 1,
      pad_token_id: blank,
      ...(tdt && { blank_token_id: blank, ...TRANSDUCER.write(tdt) }),
      encoder_config: { model_type: "parakeet_encoder", ...encoder, ...DROPOUT.write(dropout) },
      shadergrad: { ...MASKING.write(masking), ...MORE_DROPOUT.write(dropout), ...extras },
    }),
    [PROCESSOR_FILES[0]]: jsonText({
      processor_class: "ParakeetProcessor",
      feature_extractor: {
        feature_extractor_type: "ParakeetFeatureExtractor",
        ...FEATURES.write(mel),
        return_attention_mask: true,
      },
    }),
    // The joint network's last outputs are durations, which generation must not sample as tokens.
    "generation_config.json": jsonText({
      pad_token_id: blank,
      ...(tdt && { decoder_start_token_id: blank, suppress_tokens: tdt.durations.map((_, at) => blank + 1 + at) }),
    }),
  };
}
