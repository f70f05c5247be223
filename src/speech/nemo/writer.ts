// Writes a .nemo archive that NeMo restores, as a stream. nemo.ts reads one.

import { InputError } from "../../errors.ts";
import { Checksum } from "../../io/checksum.ts";
import { loadYaml } from "../../lazy/index.ts";
import type { SpeechConfig, TdtConfig } from "../model/config.ts";
import { DROPOUT, ENCODER, MASKING, PREPROCESSOR } from "./config.ts";
import { NEMO_CONFIG_FILE, NEMO_WEIGHTS_FILE, nemoNameOf } from "./nemo.ts";
import { type TarFile, writeTar } from "./tar.ts";
import { bytesOf, type TorchTensor, writeTorchFile } from "./torch-writer.ts";

type Json = Record<string, unknown>;
type TokenizerFiles = Record<"tokenizer.model" | "tokenizer.vocab" | "vocab.txt", Uint8Array>;

/** What the size field of a tar header can state, less room for the zip's own headers. */
const MOST_BYTES = 8.5e9;
const [MODELS, MODULES] = ["nemo.collections.asr.models", "nemo.collections.asr.modules"];

/** NeMo's feed-forward width is a multiple of the model's, and one setting turns all of a block's biases on or off. */
export function fitNemo(config: SpeechConfig): SpeechConfig {
  const { width, hidden, bias } = config;
  const any = bias.linear || bias.convolution;
  return { ...config, hidden: Math.ceil(hidden / width) * width, bias: { linear: any, convolution: any } };
}

/** `config` has been through `fitNemo`. The weights have transformers' names, and the preprocessor's buffers NeMo's. */
export async function writeNemo(
  config: SpeechConfig,
  tokenizer: TokenizerFiles,
  tensors: readonly TorchTensor[],
): Promise<AsyncIterable<Uint8Array>> {
  const bytes = tensors.reduce((sum, tensor) => sum + bytesOf(tensor), 0);
  if (bytes > MOST_BYTES) {
    throw new InputError(
      `The weights come to ${(bytes / 1e9).toFixed(2)} GB, and a .nemo written here holds at most ${MOST_BYTES / 1e9}. ` +
        "Give `dtype: bf16`, or a folder as `out`.",
    );
  }
  // NeMo starts each such name with 32 random digits. Ours are a hash, so an export is reproducible.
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
  const { stringify } = await loadYaml();
  return writeTar([
    small(NEMO_CONFIG_FILE, new TextEncoder().encode(stringify(settings, { aliasDuplicateObjects: false }))),
    ...Object.entries(tokenizer).map(([file, data]) => small(nameOf(file as keyof TokenizerFiles), data)),
    { name: `./${NEMO_WEIGHTS_FILE}`, ...writeTorchFile(renamed) },
  ]);
}

/** NeMo fills in the vocabulary lists from the tokenizer. */
function settingsOf(config: SpeechConfig): Json {
  const { mel, masking, width, hidden, bias, vocabSize, ctc, tdt } = config;
  const [{ timeWidth }, subsampling] = [masking, 2 ** config.stages];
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
      ...PREPROCESSOR.write({ ...mel, windowSeconds: seconds(mel.window), hopSeconds: seconds(mel.hop) }),
      window: "hann",
      normalize: "per_feature",
      pad_to: 0,
    },
    spec_augment: {
      _target_: `${MODULES}.SpectrogramAugmentation`,
      // NeMo reads a whole time_width as frames, and any other as a fraction of the utterance.
      ...MASKING.write({ ...masking, timeWidth: timeWidth < 1 ? timeWidth : Math.floor(timeWidth) }),
    },
    encoder: {
      _target_: `${MODULES}.ConformerEncoder`,
      ...ENCODER.write({ ...config, mels: mel.mels, expansion: hidden / width, subsampling, bias: bias.linear }),
      subsampling: "dw_striding",
      self_attention_model: "rel_pos",
      conv_norm_type: "batch_norm",
      ...DROPOUT.write(config.dropout),
    },
    ...(tdt ? { ...transducerOf(config, tdt), ...hybrid } : { ...ctcHead, ctc_reduction: "mean_batch" }),
  };
}

function transducerOf({ width, vocabSize, dropout }: SpeechConfig, tdt: TdtConfig): Json {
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
      prednet: { pred_hidden: predictorWidth, pred_rnn_layers: predictorLayers, dropout: dropout.predictor },
    },
    joint: {
      _target_: `${MODULES}.RNNTJoint`,
      num_classes: vocabSize,
      num_extra_outputs: durations.length,
      jointnet: { joint_hidden: jointWidth, activation: "relu", dropout: dropout.joint },
    },
    decoding: { strategy: "greedy_batch", model_type: "tdt", durations, greedy: { max_symbols: tdt.maxSymbols } },
    loss: { loss_name: "tdt", tdt_kwargs: { durations, sigma, omega } },
    rnnt_reduction: tdt.perToken ? "mean_volume" : "mean_batch",
  };
}
