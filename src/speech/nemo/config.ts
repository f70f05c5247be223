// NeMo's model_config.yaml, read into a SpeechConfig. A key that is absent has the default of NeMo's class. An option
// that would change the result and is not implemented is refused by name. No class that the file names is looked up.

import { z } from "zod";
import { InputError } from "../../errors.ts";
import type { ByteSource } from "../../io/store.ts";
import { isJsonObject } from "../../io/text.ts";
import { readYaml } from "../../io/yaml.ts";
import { MAX_NEMO_CONFIG_LENGTH, MAX_NESTING } from "../../limits.ts";
import { checked } from "../../models/config.ts";
import type { MelConfig, SpeechConfig, TdtConfig } from "../model/config.ts";
import { checkSpeechConfig, only, SIZES } from "../model/sizes.ts";

type Json = Record<string, unknown>;

/** What a recipe leaves to the tokenizer. It is the size of the 110M model's. */
const DEFAULT_PIECES = 1024;

const target = (name: string) => z.string().endsWith(`.${name}`, `It must be NeMo's ${name}`);
/** For a key whose default is not what is implemented. */
const must = (value: string) => z.literal(value, `It must be ${value}`);
const seconds = z.number().nonnegative().max(10).nullable();
/** It is -1, or absent, until NeMo has seen the tokenizer. */
const pieces = z.preprocess((value) => (value === -1 || value === 0 ? undefined : value), SIZES.pieces.nullish());

const PREPROCESSOR = z.object({
  _target_: target("AudioToMelSpectrogramPreprocessor"),
  sample_rate: SIZES.sampleRate.default(16_000),
  window_size: seconds.default(0.02),
  window_stride: seconds.default(0.01),
  n_window_size: SIZES.samples.nullish(),
  n_window_stride: SIZES.samples.nullish(),
  n_fft: SIZES.fftSize.nullish(),
  features: SIZES.mels.default(64),
  preemph: SIZES.share.nullable().default(0.97),
  dither: SIZES.share.default(1e-5),
  highfreq: z.number().nullish(),
  window: only("hann"),
  normalize: only("per_feature"),
  lowfreq: only(0),
  log: only(true),
  log_zero_guard_type: only("add"),
  log_zero_guard_value: only(2 ** -24),
  frame_splicing: only(1),
  exact_pad: only(false),
  mag_power: only(2),
  mel_norm: only("slaney"),
  nb_augmentation_prob: only(0),
});

const MASKING = z.object({
  freq_masks: SIZES.masks.default(0),
  time_masks: SIZES.masks.default(0),
  freq_width: SIZES.maskWidth.int().default(10),
  time_width: SIZES.maskWidth.default(10),
  rect_masks: only(0),
  mask_value: only(0),
});

const ENCODER = z.object({
  _target_: target("ConformerEncoder"),
  subsampling: must("dw_striding"),
  feat_in: SIZES.mels,
  n_layers: SIZES.layers,
  d_model: SIZES.width,
  n_heads: SIZES.heads.default(4),
  feat_out: z.int().default(-1),
  subsampling_factor: SIZES.subsampling.default(4),
  subsampling_conv_channels: z.preprocess((value) => (value === -1 ? undefined : value), SIZES.width.optional()),
  ff_expansion_factor: z.number().positive().default(4),
  xscaling: z.boolean().default(true),
  conv_kernel_size: SIZES.kernel.default(31),
  use_bias: z.boolean().default(true),
  causal_downsampling: only(false),
  reduction: only(null),
  self_attention_model: only("rel_pos"),
  att_context_size: z
    .unknown()
    .refine((sizes) => [sizes].flat(2).every((size) => size === -1), "It must be [-1, -1]: every frame sees all")
    .nullish(),
  att_context_style: only("regular"),
  untie_biases: only(true),
  conv_norm_type: only("batch_norm"),
  conv_context_size: z.unknown().optional(),
  conv_context_style: only("regular"),
  stochastic_depth_drop_prob: only(0),
});

const COMMON = z.object({
  encoder: ENCODER,
  preprocessor: PREPROCESSOR,
  spec_augment: z.preprocess((value) => value ?? {}, MASKING),
  tokenizer: z.object({ type: must("bpe") }, "The model must have a SentencePiece tokenizer"),
  interctc: z.object({ loss_weights: z.array(z.unknown()).max(0, "It must be empty").nullish() }).nullish(),
});

const CTC_HEAD = z.object({ _target_: target("ConvASRDecoder"), num_classes: pieces, add_blank: only(true) });
const CTC = z.object({ decoder: CTC_HEAD });

const TRANSDUCER = z.object({
  loss: z.object(
    {
      loss_name: z.literal("tdt", "It must be tdt: a plain RNN-T is not implemented"),
      tdt_kwargs: z.object({
        durations: SIZES.durations,
        sigma: SIZES.share.default(0),
        omega: SIZES.share.default(0),
        fastemit_lambda: only(0),
        clamp: z.number().max(0, "It must be off").optional(),
      }),
    },
    "It must be tdt: a plain RNN-T is not implemented",
  ),
  decoder: z.object({
    _target_: target("RNNTDecoder"),
    vocab_size: pieces,
    prednet: z.object({ pred_hidden: SIZES.width, pred_rnn_layers: SIZES.layers, rnn_hidden_size: only(-1) }),
    normalization_mode: only(null),
    random_state_sampling: only(false),
    blank_as_pad: only(true),
  }),
  joint: z.object({
    _target_: target("RNNTJoint"),
    num_extra_outputs: z.int().default(0),
    jointnet: z.object({ joint_hidden: SIZES.width, activation: z.string().regex(/^relu$/i, "It must be relu") }),
    masking_prob: z.number().max(0, "It must be off").optional(),
  }),
  rnnt_reduction: only("mean_batch", "mean_volume"),
  decoding: z
    .object({
      greedy: z
        .object({ max_symbols: SIZES.symbols.nullish(), max_symbols_per_step: SIZES.symbols.nullish() })
        .nullish(),
    })
    .nullish(),
  aux_ctc: z
    .object({ decoder: CTC_HEAD, ctc_loss_weight: SIZES.share.default(0.5), ctc_reduction: only("mean_batch") })
    .nullish(),
});

/** The sections that are read, with OmegaConf's references followed. A training recipe has them under "model". */
export async function readNemoYaml(source: ByteSource): Promise<Json> {
  const root = await readYaml(source, MAX_NEMO_CONFIG_LENGTH, "typed");
  const path = isJsonObject(root) && isJsonObject(root.model) ? ["model"] : [];
  const model = valueAt(root, path);
  if (!isJsonObject(model) || !model.encoder || !model.preprocessor) {
    throw new InputError(`${source.name} has no "encoder" and "preprocessor", so it is not a speech model of NeMo's.`);
  }
  return following(root, path) as Json;
}

function valueAt(root: unknown, path: readonly string[]): unknown {
  const step = (value: unknown, key: string): unknown =>
    typeof value === "object" && value !== null && Object.hasOwn(value, key) ? (value as Json)[key] : undefined;
  return path.reduce(step, root);
}

/**
 * The value at a path. "${a.b}" stands for the value at that path, and "${.b}" and "${..b}" for one nearby. Each is
 * followed only when its key is read, so one that is never read costs nothing. One that leads nowhere stays text.
 */
function following(root: unknown, start: readonly string[]): unknown {
  let [path, value] = [start, valueAt(root, start)];
  for (let hops = 0; hops < MAX_NESTING && typeof value === "string"; hops++) {
    const [, dots, keys] = /^\$\{(\.*)(\w[\w.]{0,200})\}$/.exec(value) ?? [];
    const next = keys ? [...(dots ? path.slice(0, -dots.length) : []), ...keys.split(".")] : undefined;
    if (!next || valueAt(root, next) === undefined) break;
    [path, value] = [next, valueAt(root, next)];
  }
  if (!isJsonObject(value)) return value;
  const lazy = (key: string) => [key, { enumerable: true, get: () => following(root, [...path, key]) }];
  return Object.defineProperties({}, Object.fromEntries(Object.keys(value).map(lazy)));
}

export async function readNemoConfig(source: ByteSource): Promise<SpeechConfig> {
  return parseNemoConfig(await readNemoYaml(source), source.name);
}

/** The archive's file that holds the SentencePiece model. */
export function tokenizerFileOf(settings: Json): string {
  const path = valueAt(settings, ["tokenizer", "model_path"]);
  return typeof path === "string" ? (path.split(/^nemo:|[/\\]/).at(-1) as string) : "tokenizer.model";
}

export function parseNemoConfig(settings: Json, where: string): SpeechConfig {
  const { encoder, preprocessor, spec_augment: masking } = checked(COMMON, settings, where);
  const { d_model: width, conv_kernel_size: kernel, conv_context_size: context } = encoder;
  const demand = (holds: boolean, key: string, rule: string): void => {
    if (!holds) throw new InputError(`${where}: "${key}" is not supported as it is set. It must be ${rule}.`);
  };
  const isCentred =
    Array.isArray(context) && context.length === 2 && context.every((side) => side === (kernel - 1) / 2);
  demand(context == null || isCentred, "encoder.conv_context_size", "null: the convolution is centred, never causal");
  demand(encoder.feat_out <= 0 || encoder.feat_out === width, "encoder.feat_out", "-1");
  demand(encoder.feat_in === preprocessor.features, "encoder.feat_in", "the preprocessor's features");
  const nyquist = preprocessor.sample_rate / 2;
  demand((preprocessor.highfreq || nyquist) === nyquist, "preprocessor.highfreq", "null");
  const hidden = width * encoder.ff_expansion_factor;
  demand(SIZES.hidden.safeParse(hidden).success, "encoder.ff_expansion_factor", "small, and give a whole width");

  const config: SpeechConfig = {
    mel: melOf(preprocessor, where),
    masking: {
      frequencyMasks: masking.freq_masks,
      frequencyWidth: masking.freq_width,
      timeMasks: masking.time_masks,
      timeWidth: masking.time_width,
    },
    stages: Math.round(Math.log2(encoder.subsampling_factor)),
    channels: encoder.subsampling_conv_channels ?? width,
    scaleInput: encoder.xscaling,
    width,
    layers: encoder.n_layers,
    heads: encoder.n_heads,
    hidden,
    kernel,
    bias: { linear: encoder.use_bias, convolution: encoder.use_bias },
    ...(settings.joint ? transducerOf(settings, where) : ctcOf(settings, where)),
  };
  return checkSpeechConfig(config, where);
}

const LENGTHS = z.object({ window_size: SIZES.samples, window_stride: SIZES.samples });

function melOf(preprocessor: z.output<typeof PREPROCESSOR>, where: string): MelConfig {
  const { sample_rate: sampleRate, features: mels, preemph, dither, n_fft } = preprocessor;
  // NeMo rounds down.
  const samples = (seconds: number | null, count?: number | null) => Math.floor((seconds ?? 0) * sampleRate) || count;
  const lengths = {
    window_size: samples(preprocessor.window_size, preprocessor.n_window_size),
    window_stride: samples(preprocessor.window_stride, preprocessor.n_window_stride),
  };
  const { window_size: window, window_stride: hop } = checked(LENGTHS, lengths, `${where}, in samples`);
  const fftSize = n_fft ?? 2 ** (32 - Math.clz32(window - 1));
  return { sampleRate, window, hop, fftSize, mels, preemphasis: preemph ?? 0, dither };
}

type Heads = Pick<SpeechConfig, "vocabSize" | "ctc" | "tdt">;

function ctcOf(settings: Json, where: string): Heads {
  const { decoder } = checked(CTC, settings, where);
  return { vocabSize: decoder.num_classes ?? DEFAULT_PIECES, ctc: { weight: 1 }, tdt: undefined };
}

function transducerOf(settings: Json, where: string): Heads {
  // A model that was cut from a hybrid keeps its "aux_ctc", which its class ignores.
  const isAlone = typeof settings.target === "string" && !settings.target.includes("Hybrid");
  const read = checked(TRANSDUCER, isAlone ? { ...settings, aux_ctc: null } : settings, where);
  const { loss, decoder, joint, decoding, rnnt_reduction, aux_ctc } = read;
  const { durations, sigma, omega } = loss.tdt_kwargs;
  if (joint.num_extra_outputs !== durations.length) {
    throw new InputError(`${where}: "joint.num_extra_outputs" must be ${durations.length}, one for each duration.`);
  }
  const tdt: TdtConfig = {
    predictorWidth: decoder.prednet.pred_hidden,
    predictorLayers: decoder.prednet.pred_rnn_layers,
    jointWidth: joint.jointnet.joint_hidden,
    durations,
    sigma,
    omega,
    maxSymbols: decoding?.greedy?.max_symbols ?? decoding?.greedy?.max_symbols_per_step ?? 10,
    perToken: rnnt_reduction === "mean_volume",
  };
  return {
    vocabSize: decoder.vocab_size ?? DEFAULT_PIECES,
    ctc: aux_ctc ? { weight: aux_ctc.ctc_loss_weight } : undefined,
    tdt,
  };
}
