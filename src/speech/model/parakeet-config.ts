// The configs of transformers' Parakeet folders, read into a SpeechConfig and written from one. A key that is absent has
// transformers' default. What those files have no key for, we keep under "shadergrad" in config.json, and where that
// is absent it is as in NVIDIA's recipe.

import { z } from "zod";
import { InputError } from "../../errors.ts";
import { jsonText } from "../../io/text.ts";
import { checked } from "../../models/config.ts";
import type { MelConfig, SpeechConfig } from "./config.ts";
import { checkSpeechConfig, only, SIZES } from "./sizes.ts";

type Json = Record<string, unknown>;

import { PROCESSOR_FILES } from "../../io/weight-files.ts";

const ENCODER = z.object({
  model_type: only("parakeet_encoder"),
  hidden_size: SIZES.width.default(1024),
  num_hidden_layers: SIZES.layers.default(24),
  num_attention_heads: SIZES.heads.default(8),
  intermediate_size: SIZES.hidden.default(4096),
  attention_bias: z.boolean().default(true),
  convolution_bias: z.boolean().default(true),
  conv_kernel_size: SIZES.kernel.default(9),
  subsampling_factor: SIZES.subsampling.default(8),
  subsampling_conv_channels: SIZES.width.default(256),
  num_mel_bins: SIZES.mels.default(80),
  scale_input: z.boolean().default(true),
  hidden_act: only("silu", "swish"),
  subsampler_hidden_act: only("relu"),
  subsampling_conv_kernel_size: only(3),
  subsampling_conv_stride: only(2),
});

const OURS = z.object({
  dither: SIZES.share.default(1e-5),
  freq_masks: SIZES.masks.default(2),
  freq_width: SIZES.maskWidth.int().default(27),
  time_masks: SIZES.masks.default(10),
  time_width: SIZES.maskWidth.default(0.05),
  /** Beside a transducer, this says that there is a CTC head too. */
  ctc_loss_weight: SIZES.share.optional(),
  joint_hidden_size: SIZES.width.optional(),
  sigma: SIZES.share.default(0.02),
  omega: SIZES.share.default(0.1),
  loss_per_token: z.boolean().default(true),
});

const COMMON = z.object({
  encoder_config: ENCODER.prefault({}),
  shadergrad: OURS.prefault({}),
  quantization_config: only(null),
});
const CTC = z.object({ vocab_size: SIZES.outputs.default(1025), pad_token_id: z.int().default(1024) });
const TDT = z.object({
  vocab_size: SIZES.outputs.default(8193),
  blank_token_id: z.int().default(8192),
  decoder_hidden_size: SIZES.width.default(640),
  num_decoder_layers: SIZES.layers.default(2),
  max_symbols_per_step: SIZES.symbols.default(10),
  durations: SIZES.durations.default([0, 1, 2, 3, 4]),
  hidden_act: only("relu"),
});

const FEATURES = z.object({
  feature_extractor_type: only("ParakeetFeatureExtractor"),
  feature_size: SIZES.mels.default(80),
  sampling_rate: SIZES.sampleRate.default(16_000),
  hop_length: SIZES.samples.default(160),
  n_fft: SIZES.fftSize.default(512),
  win_length: SIZES.samples.default(400),
  preemphasis: SIZES.share.nullable().default(0.97),
});

/** `features` is one of PROCESSOR_FILES, if there is one. `where` is what errors call a file. */
export function parseParakeetConfig(json: Json, where: string, features?: { json: Json; where: string }): SpeechConfig {
  const type = json.model_type;
  if (type !== "parakeet_ctc" && type !== "parakeet_tdt") {
    throw new InputError(
      `${where}: the model_type ${JSON.stringify(type)} is not a supported speech model. ` +
        "These are: parakeet_ctc, parakeet_tdt. For a language model, use runner pretrain, sft, dpo or generate.",
    );
  }
  const { encoder_config: encoder, shadergrad: ours } = checked(COMMON, json, where);
  const head = type === "parakeet_tdt" ? checked(TDT, json, where) : checked(CTC, json, where);
  const tdt = "durations" in head ? head : undefined;
  const [blankKey, blank] =
    "durations" in head ? ["blank_token_id", head.blank_token_id] : ["pad_token_id", head.pad_token_id];
  if (blank !== head.vocab_size - 1) {
    throw new InputError(`${where}: "${blankKey}" is the blank, and must be the last id, ${head.vocab_size - 1}.`);
  }
  const ctcWeight = tdt ? ours.ctc_loss_weight : 1;
  const config: SpeechConfig = {
    mel: { ...melOf(encoder.num_mel_bins, features), dither: ours.dither },
    masking: {
      frequencyMasks: ours.freq_masks,
      frequencyWidth: ours.freq_width,
      timeMasks: ours.time_masks,
      timeWidth: ours.time_width,
    },
    stages: Math.round(Math.log2(encoder.subsampling_factor)),
    channels: encoder.subsampling_conv_channels,
    scaleInput: encoder.scale_input,
    width: encoder.hidden_size,
    layers: encoder.num_hidden_layers,
    heads: encoder.num_attention_heads,
    hidden: encoder.intermediate_size,
    kernel: encoder.conv_kernel_size,
    bias: { linear: encoder.attention_bias, convolution: encoder.convolution_bias },
    vocabSize: head.vocab_size - 1,
    ctc: ctcWeight === undefined ? undefined : { weight: ctcWeight },
    tdt: tdt && {
      predictorWidth: tdt.decoder_hidden_size,
      predictorLayers: tdt.num_decoder_layers,
      jointWidth: ours.joint_hidden_size ?? tdt.decoder_hidden_size,
      durations: tdt.durations,
      sigma: ours.sigma,
      omega: ours.omega,
      maxSymbols: tdt.max_symbols_per_step,
      perToken: ours.loss_per_token,
    },
  };
  return checkSpeechConfig(config, where);
}

function melOf(mels: number, file?: { json: Json; where: string }): Omit<MelConfig, "dither"> {
  const { json, where } = file ?? { json: { feature_size: mels } as Json, where: "" };
  const features = checked(FEATURES, json.feature_extractor ?? json, where);
  if (features.feature_size !== mels) {
    throw new InputError(`${where}: "feature_size" is ${features.feature_size}, but the model takes ${mels} mel bins.`);
  }
  const { sampling_rate: sampleRate, win_length: window, hop_length: hop, n_fft: fftSize, preemphasis } = features;
  return { sampleRate, window, hop, fftSize, mels, preemphasis: preemphasis ?? 0 };
}

/** The text of each config in a folder. A model with both heads is a ParakeetForTDT that has a spare CTC head. */
export function parakeetConfigFiles(config: SpeechConfig, dtype: string): Record<string, string> {
  const { mel, masking, tdt, ctc, vocabSize: blank } = config;
  const encoder: z.input<typeof ENCODER> = {
    model_type: "parakeet_encoder",
    hidden_size: config.width,
    num_hidden_layers: config.layers,
    num_attention_heads: config.heads,
    intermediate_size: config.hidden,
    attention_bias: config.bias.linear,
    convolution_bias: config.bias.convolution,
    conv_kernel_size: config.kernel,
    subsampling_factor: 2 ** config.stages,
    subsampling_conv_channels: config.channels,
    num_mel_bins: mel.mels,
    scale_input: config.scaleInput,
  };
  const ours: z.input<typeof OURS> = {
    dither: mel.dither,
    freq_masks: masking.frequencyMasks,
    freq_width: masking.frequencyWidth,
    time_masks: masking.timeMasks,
    time_width: masking.timeWidth,
    ctc_loss_weight: tdt && ctc?.weight,
    joint_hidden_size: tdt?.jointWidth,
    sigma: tdt?.sigma,
    omega: tdt?.omega,
    loss_per_token: tdt?.perToken,
  };
  const features: z.input<typeof FEATURES> = {
    feature_extractor_type: "ParakeetFeatureExtractor",
    feature_size: mel.mels,
    sampling_rate: mel.sampleRate,
    hop_length: mel.hop,
    n_fft: mel.fftSize,
    win_length: mel.window,
    preemphasis: mel.preemphasis,
  };
  const transducer = tdt && {
    blank_token_id: blank,
    decoder_hidden_size: tdt.predictorWidth,
    num_decoder_layers: tdt.predictorLayers,
    max_symbols_per_step: tdt.maxSymbols,
    durations: tdt.durations,
  };
  return {
    "config.json": jsonText({
      architectures: [tdt ? "ParakeetForTDT" : "ParakeetForCTC"],
      model_type: tdt ? "parakeet_tdt" : "parakeet_ctc",
      dtype,
      vocab_size: blank + 1,
      pad_token_id: blank,
      ...transducer,
      encoder_config: encoder,
      shadergrad: ours,
    }),
    [PROCESSOR_FILES[0]]: jsonText({
      processor_class: "ParakeetProcessor",
      feature_extractor: { ...features, return_attention_mask: true },
    }),
    // The joint's last outputs are durations, which decoding must never take for tokens.
    "generation_config.json": jsonText({
      pad_token_id: blank,
      ...(tdt && { decoder_start_token_id: blank, suppress_tokens: tdt.durations.map((_, at) => blank + 1 + at) }),
    }),
  };
}
