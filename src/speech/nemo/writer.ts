// Writes a .nemo archive that NeMo restores, as a stream. nemo.ts reads one.

import { stringify } from "yaml";
import { InputError } from "../../errors.ts";
import { Checksum } from "../../io/checksum.ts";
import type { SpeechConfig, TdtConfig } from "../model/config.ts";
import { NEMO_CONFIG_FILE, NEMO_WEIGHTS_FILE, nemoNameOf } from "./nemo.ts";
import { type TarFile, writeTar } from "./tar.ts";
import { bytesOf, type TorchTensor, writeTorchFile } from "./torch-writer.ts";

type Json = Record<string, unknown>;
type TokenizerFiles = Record<"tokenizer.model" | "tokenizer.vocab" | "vocab.txt", Uint8Array>;

/** What our zips hold, less room for their headers. */
const MOST_BYTES = 4.29e9;
const [MODELS, MODULES] = ["nemo.collections.asr.models", "nemo.collections.asr.modules"];
/** The recipe's, for those who train on in NeMo. It also decides the name of the joint's last layer. */
const TRANSDUCER_DROPOUT = 0.2;

/** NeMo's feed-forward width is a multiple of the model's, and one setting gives all the blocks' biases. */
export function fitNemo(config: SpeechConfig): SpeechConfig {
  const { width, hidden, bias } = config;
  const any = bias.linear || bias.convolution;
  return { ...config, hidden: Math.ceil(hidden / width) * width, bias: { linear: any, convolution: any } };
}

/** `config` has been through `fitNemo`. The weights have transformers' names, and the preprocessor's buffers NeMo's. */
export function writeNemo(
  config: SpeechConfig,
  tokenizer: TokenizerFiles,
  tensors: readonly TorchTensor[],
): AsyncIterable<Uint8Array> {
  const bytes = tensors.reduce((sum, tensor) => sum + bytesOf(tensor), 0);
  if (bytes > MOST_BYTES) {
    throw new InputError(
      `The weights come to ${(bytes / 1e9).toFixed(2)} GB, and a .nemo written here holds at most ${MOST_BYTES / 1e9}. ` +
        "Give `dtype: bf16`, or a folder as `out`.",
    );
  }
  // NeMo starts each such name with 32 random digits. These follow the content, so an export can be repeated exactly.
  const nameOf = (file: keyof TokenizerFiles) => `${new Checksum().update(tokenizer[file]).hex().slice(0, 32)}_${file}`;
  const settings = {
    ...settingsOf(config),
    tokenizer: {
      dir: null,
      type: "bpe",
      model_path: `nemo:${nameOf("tokenizer.model")}`,
      vocab_path: `nemo:${nameOf("vocab.txt")}`,
      spe_tokenizer_vocab: `nemo:${nameOf("tokenizer.vocab")}`,
    },
  };
  const small = (name: string, data: Uint8Array): TarFile => ({ name: `./${name}`, size: data.length, chunks: [data] });
  const renamed = tensors.map((tensor) => ({ ...tensor, name: nemoNameOf(tensor.name, config) }));
  return writeTar([
    small(NEMO_CONFIG_FILE, new TextEncoder().encode(stringify(settings, { aliasDuplicateObjects: false }))),
    ...Object.entries(tokenizer).map(([file, data]) => small(nameOf(file as keyof TokenizerFiles), data)),
    { name: `./${NEMO_WEIGHTS_FILE}`, ...writeTorchFile(renamed) },
  ]);
}

/** NeMo fills in the lists of pieces from the tokenizer. */
function settingsOf(config: SpeechConfig): Json {
  const { mel, masking, width, vocabSize, ctc, tdt } = config;
  // NeMo multiplies by the rate and rounds down, which can lose a sample.
  const seconds = (samples: number): number =>
    (samples + ((samples / mel.sampleRate) * mel.sampleRate < samples ? 1e-6 : 0)) / mel.sampleRate;
  const data = { manifest_filepath: null, sample_rate: mel.sampleRate, batch_size: 16 };
  const decoder = { _target_: `${MODULES}.ConvASRDecoder`, feat_in: width, num_classes: vocabSize, vocabulary: [] };
  const ctcHead = { decoder, decoding: { strategy: "greedy_batch" } };
  const hybrid = ctc && { aux_ctc: { ...ctcHead, ctc_loss_weight: ctc.weight, ctc_reduction: "mean_batch" } };
  const transducer = ctc
    ? "hybrid_rnnt_ctc_bpe_models.EncDecHybridRNNTCTCBPEModel"
    : "rnnt_bpe_models.EncDecRNNTBPEModel";
  return {
    target: `${MODELS}.${tdt ? transducer : "ctc_bpe_models.EncDecCTCModelBPE"}`,
    sample_rate: mel.sampleRate,
    train_ds: { ...data, shuffle: true },
    validation_ds: { ...data, shuffle: false },
    preprocessor: {
      _target_: `${MODULES}.AudioToMelSpectrogramPreprocessor`,
      sample_rate: mel.sampleRate,
      window_size: seconds(mel.window),
      window_stride: seconds(mel.hop),
      window: "hann",
      n_fft: mel.fftSize,
      features: mel.mels,
      normalize: "per_feature",
      preemph: mel.preemphasis,
      dither: mel.dither,
      pad_to: 0,
    },
    spec_augment: {
      _target_: `${MODULES}.SpectrogramAugmentation`,
      freq_masks: masking.frequencyMasks,
      freq_width: masking.frequencyWidth,
      time_masks: masking.timeMasks,
      // A whole number counts frames, and any other is a share of the clip.
      time_width: masking.timeWidth < 1 ? masking.timeWidth : Math.floor(masking.timeWidth),
    },
    encoder: {
      _target_: `${MODULES}.ConformerEncoder`,
      feat_in: mel.mels,
      n_layers: config.layers,
      d_model: width,
      n_heads: config.heads,
      ff_expansion_factor: config.hidden / width,
      subsampling: "dw_striding",
      subsampling_factor: 2 ** config.stages,
      subsampling_conv_channels: config.channels,
      self_attention_model: "rel_pos",
      xscaling: config.scaleInput,
      conv_kernel_size: config.kernel,
      conv_norm_type: "batch_norm",
      use_bias: config.bias.linear,
      dropout_emb: 0,
      dropout_att: 0.1,
    },
    ...(tdt ? { ...transducerOf(config, tdt), ...hybrid } : { ...ctcHead, ctc_reduction: "mean_batch" }),
  };
}

function transducerOf({ width, vocabSize }: SpeechConfig, tdt: TdtConfig): Json {
  const { predictorWidth, predictorLayers, jointWidth, durations, sigma, omega } = tdt;
  return {
    model_defaults: {
      enc_hidden: width,
      pred_hidden: predictorWidth,
      joint_hidden: jointWidth,
      tdt_durations: durations,
    },
    decoder: {
      _target_: `${MODULES}.RNNTDecoder`,
      vocab_size: vocabSize,
      blank_as_pad: true,
      prednet: { pred_hidden: predictorWidth, pred_rnn_layers: predictorLayers, dropout: TRANSDUCER_DROPOUT },
    },
    joint: {
      _target_: `${MODULES}.RNNTJoint`,
      num_classes: vocabSize,
      num_extra_outputs: durations.length,
      jointnet: { joint_hidden: jointWidth, activation: "relu", dropout: TRANSDUCER_DROPOUT },
    },
    decoding: { strategy: "greedy_batch", model_type: "tdt", durations, greedy: { max_symbols: tdt.maxSymbols } },
    loss: { loss_name: "tdt", tdt_kwargs: { durations, sigma, omega } },
    rnnt_reduction: tdt.perToken ? "mean_volume" : "mean_batch",
  };
}
