// NeMo's model_config.yaml, read into a SpeechConfig. A key that is absent has the default of NeMo's class. An option
// that would change the result and is not implemented is refused by name. No class that the file names is looked up.

import { z } from "zod";
import { InputError } from "../../errors.ts";
import type { ByteSource } from "../../io/store.ts";
import { isJsonObject } from "../../io/text.ts";
import { readYaml } from "../../io/yaml.ts";
import { MAX_CONFIG_BYTES, MAX_NESTING } from "../../limits.ts";
import { checked } from "../../models/config.ts";
import type { MelConfig, SpeechConfig } from "../model/config.ts";
import { checkSpeechConfig, maskingSection, only, section, VALUES } from "../model/schema.ts";

type Json = Record<string, unknown>;

const { count, fraction } = VALUES;
const target = (name: string) => z.string().endsWith(`.${name}`, `It must be NeMo's ${name}`);
/** Like `only`, for a key that must be present because NeMo's default is not implemented. */
const must = (value: string) => z.literal(value, `It must be ${value}`);
const off = z.number().max(0, "It must be off").optional();
const seconds = z.number().nonnegative().nullable();
/** NeMo writes -1 for a size that it works out later. */
const unlessUnset = (size: z.ZodInt) =>
  z.preprocess((value) => (value === -1 || value === 0 ? undefined : value), size.nullish());
/** A recipe leaves the vocabulary's size to the tokenizer. 1024 is the 110M model's. */
const vocabSize = unlessUnset(VALUES.vocabSize).transform((size) => size ?? 1024);

export const PREPROCESSOR = section(
  {
    sampleRate: ["sample_rate", VALUES.sampleRate.default(16_000)],
    windowSeconds: ["window_size", seconds.default(0.02)],
    hopSeconds: ["window_stride", seconds.default(0.01)],
    windowSamples: ["n_window_size", count.nullish()],
    hopSamples: ["n_window_stride", count.nullish()],
    fftSize: ["n_fft", VALUES.powerOfTwo.nullish()],
    mels: ["features", count.default(64)],
    preemphasis: ["preemph", VALUES.preemphasis],
    dither: ["dither", fraction.default(1e-5)],
    highestFrequency: ["highfreq", z.number().nullish()],
  },
  {
    _target_: target("AudioToMelSpectrogramPreprocessor"),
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
  },
);

export const MASKING = maskingSection({ frequencyMasks: 0, frequencyWidth: 10, timeMasks: 0, timeWidth: 10 });

export const ENCODER = section(
  {
    mels: ["feat_in", count],
    layers: ["n_layers", VALUES.layers],
    width: ["d_model", count],
    heads: ["n_heads", count.default(4)],
    expansion: ["ff_expansion_factor", z.number().positive().default(4)],
    subsampling: ["subsampling_factor", VALUES.powerOfTwo.default(4)],
    channels: ["subsampling_conv_channels", unlessUnset(count)],
    scaleInput: ["xscaling", z.boolean().default(true)],
    kernel: ["conv_kernel_size", VALUES.odd.default(31)],
    bias: ["use_bias", z.boolean().default(true)],
    outputWidth: ["feat_out", unlessUnset(count)],
    convContext: ["conv_context_size", z.array(z.int(), "It must be null: the convolution is never causal").nullish()],
  },
  {
    _target_: target("ConformerEncoder"),
    subsampling: must("dw_striding"),
    causal_downsampling: only(false),
    reduction: only(null),
    self_attention_model: only("rel_pos"),
    att_context_size: z
      .unknown()
      .refine((sizes) => [sizes].flat(2).every((size) => size === -1), "It must be [-1, -1], which is full attention")
      .nullish(),
    att_context_style: only("regular"),
    untie_biases: only(true),
    conv_norm_type: only("batch_norm"),
    conv_context_style: only("regular"),
    stochastic_depth_drop_prob: only(0),
  },
);

/** In the encoder's section. Its "dropout" is also the rate inside the feed-forward modules. */
export const DROPOUT = section({
  residual: ["dropout", VALUES.dropout.default(0.1)],
  input: ["dropout_pre_encoder", VALUES.dropout.default(0.1)],
  positions: ["dropout_emb", VALUES.dropout.default(0.1)],
  attention: ["dropout_att", VALUES.dropout.default(0)],
});
const HEAD_DROPOUT = z.object({ dropout: VALUES.dropout.nullish() }).optional();
const RATES = z.object({
  encoder: DROPOUT.schema,
  decoder: z.object({ prednet: HEAD_DROPOUT }).nullish(),
  joint: z.object({ jointnet: HEAD_DROPOUT }).nullish(),
});

const COMMON = z.object({
  encoder: ENCODER.schema,
  preprocessor: PREPROCESSOR.schema,
  spec_augment: z.preprocess((value) => value ?? {}, MASKING.schema),
  tokenizer: z.object({ type: must("bpe") }, "The model must have a SentencePiece tokenizer"),
  interctc: z.object({ loss_weights: z.array(z.unknown()).max(0, "It must be empty").nullish() }).nullish(),
});

const CTC_HEAD = z.object({ _target_: target("ConvASRDecoder"), num_classes: vocabSize, add_blank: only(true) });
const GREEDY = z.object({ max_symbols: count.nullish(), max_symbols_per_step: count.nullish() });
const ONLY_TDT = "It must be tdt: a plain RNN-T is not implemented";

const TRANSDUCER = z.object({
  loss: z.object(
    {
      loss_name: z.literal("tdt", ONLY_TDT),
      tdt_kwargs: z.object({
        durations: VALUES.durations,
        sigma: fraction.default(0),
        omega: fraction.default(0),
        fastemit_lambda: only(0),
        clamp: off,
      }),
    },
    ONLY_TDT,
  ),
  decoder: z.object({
    _target_: target("RNNTDecoder"),
    vocab_size: vocabSize,
    prednet: z.object({ pred_hidden: count, pred_rnn_layers: VALUES.layers, rnn_hidden_size: only(-1) }),
    normalization_mode: only(null),
    random_state_sampling: only(false),
    blank_as_pad: only(true),
  }),
  joint: z.object({
    _target_: target("RNNTJoint"),
    num_extra_outputs: z.int().default(0),
    jointnet: z.object({ joint_hidden: count, activation: z.string().regex(/^relu$/i, "It must be relu") }),
    masking_prob: off,
  }),
  rnnt_reduction: only("mean_batch", "mean_volume"),
  decoding: z.object({ greedy: GREEDY.nullish() }).nullish(),
  aux_ctc: z
    .object({ decoder: CTC_HEAD, ctc_loss_weight: fraction.default(0.5), ctc_reduction: only("mean_batch") })
    .nullish(),
});

/** The model's settings, with OmegaConf's interpolations resolved. A training recipe has them under "model". */
export async function readNemoYaml(source: ByteSource): Promise<Json> {
  const root = await readYaml(source, MAX_CONFIG_BYTES, "typed");
  const path = isJsonObject(root) && isJsonObject(root.model) ? ["model"] : [];
  const model = valueAt(root, path);
  if (!isJsonObject(model) || !model.encoder || !model.preprocessor) {
    throw new InputError(`${source.name} has no "encoder" and "preprocessor", so it is not a speech model of NeMo's.`);
  }
  return resolved(root, path) as Json;
}

function valueAt(root: unknown, path: readonly string[]): unknown {
  const step = (value: unknown, key: string): unknown =>
    typeof value === "object" && value !== null && Object.hasOwn(value, key) ? (value as Json)[key] : undefined;
  return path.reduce(step, root);
}

/**
 * The value at a path. "${a.b}" stands for the value at that path, and "${.b}" and "${..b}" for one nearby. As in
 * OmegaConf, an interpolation is resolved only when its key is read. One that leads nowhere stays text.
 */
function resolved(root: unknown, start: readonly string[]): unknown {
  let [path, value] = [start, valueAt(root, start)];
  for (let hops = 0; hops < MAX_NESTING && typeof value === "string"; hops++) {
    const [, dots, keys] = /^\$\{(\.*)(\w[\w.]{0,200})\}$/.exec(value) ?? [];
    const next = keys ? [...(dots ? path.slice(0, -dots.length) : []), ...keys.split(".")] : undefined;
    if (!next || valueAt(root, next) === undefined) break;
    [path, value] = [next, valueAt(root, next)];
  }
  if (!isJsonObject(value)) return value;
  const lazy = (key: string) => [key, { enumerable: true, get: () => resolved(root, [...path, key]) }];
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
  const { mels, expansion, subsampling, channels, bias, outputWidth, convContext, ...sizes } = encoder;
  const { width, kernel } = sizes;
  const nyquist = preprocessor.sampleRate / 2;
  const isCentred = convContext?.every((side) => side === (kernel - 1) / 2) ?? true;
  demand(isCentred, where, "encoder.conv_context_size", "null: the convolution is never causal");
  demand((outputWidth ?? width) === width, where, "encoder.feat_out", "-1");
  demand(mels === preprocessor.mels, where, "encoder.feat_in", "the preprocessor's features");
  demand(
    Number.isInteger(width * expansion),
    where,
    "encoder.ff_expansion_factor",
    "a factor that gives a whole width",
  );
  demand((preprocessor.highestFrequency || nyquist) === nyquist, where, "preprocessor.highfreq", "null");

  const config: SpeechConfig = {
    ...sizes,
    mel: melOf(preprocessor, where),
    masking,
    dropout: dropoutOf(settings, where),
    stages: Math.round(Math.log2(subsampling)),
    channels: channels ?? width,
    hidden: width * expansion,
    bias: { linear: bias, convolution: bias },
    ...(settings.joint ? transducerOf(settings, where) : ctcOf(settings, where)),
  };
  return checkSpeechConfig(config, where);
}

function dropoutOf(settings: Json, where: string): SpeechConfig["dropout"] {
  const { encoder, decoder, joint } = checked(RATES, settings, where);
  const heads = { predictor: decoder?.prednet?.dropout ?? 0, joint: joint?.jointnet?.dropout ?? 0 };
  return { ...encoder, activation: encoder.residual, ...heads };
}

/** For a rule that involves several keys. */
function demand(holds: boolean, where: string, key: string, rule: string): void {
  if (!holds) throw new InputError(`${where}: "${key}" is not supported as it is set. It must be ${rule}.`);
}

function melOf(preprocessor: z.output<typeof PREPROCESSOR.schema>, where: string): MelConfig {
  const { sampleRate, mels, preemphasis, dither, windowSeconds, hopSeconds } = preprocessor;
  // NeMo rounds down.
  const window = Math.floor((windowSeconds ?? 0) * sampleRate) || preprocessor.windowSamples || 0;
  const hop = Math.floor((hopSeconds ?? 0) * sampleRate) || preprocessor.hopSamples || 0;
  demand(window >= 2, where, "preprocessor.window_size", "at least two samples long");
  demand(hop >= 2, where, "preprocessor.window_stride", "at least two samples long");
  const fftSize = preprocessor.fftSize ?? 2 ** (32 - Math.clz32(window - 1));
  return { sampleRate, window, hop, fftSize, mels, preemphasis, dither };
}

type Heads = Pick<SpeechConfig, "vocabSize" | "ctc" | "tdt">;

function ctcOf(settings: Json, where: string): Heads {
  const { decoder } = checked(z.object({ decoder: CTC_HEAD }), settings, where);
  return { vocabSize: decoder.num_classes, ctc: { weight: 1 }, tdt: undefined };
}

function transducerOf(settings: Json, where: string): Heads {
  // A transducer that was extracted from a hybrid model keeps its "aux_ctc", which its class ignores.
  const isAlone = typeof settings.target === "string" && !settings.target.includes("Hybrid");
  const read = checked(TRANSDUCER, isAlone ? { ...settings, aux_ctc: null } : settings, where);
  const { loss, decoder, joint, decoding, rnnt_reduction, aux_ctc } = read;
  const { durations, sigma, omega } = loss.tdt_kwargs;
  demand(joint.num_extra_outputs === durations.length, where, "joint.num_extra_outputs", "the number of durations");
  return {
    vocabSize: decoder.vocab_size,
    ctc: aux_ctc ? { weight: aux_ctc.ctc_loss_weight } : undefined,
    tdt: {
      predictorWidth: decoder.prednet.pred_hidden,
      predictorLayers: decoder.prednet.pred_rnn_layers,
      jointWidth: joint.jointnet.joint_hidden,
      durations,
      sigma,
      omega,
      maxSymbols: decoding?.greedy?.max_symbols ?? decoding?.greedy?.max_symbols_per_step ?? 10,
      perToken: rnnt_reduction === "mean_volume",
    },
  };
}
