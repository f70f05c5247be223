// The shape of a FastConformer speech recogniser, and of its log-mel input features. NeMo's and transformers' configs
// are both read into this, and written from it.

import type { DropoutRates } from "./dropout.ts";

/** Lengths are in samples. */
export interface MelConfig {
  readonly sampleRate: number;
  readonly window: number;
  readonly hop: number;
  readonly fftSize: number;
  readonly mels: number;
  readonly preemphasis: number;
  /** The standard deviation of the noise that training adds. */
  readonly dither: number;
}

/** SpecAugment's masks. Widths are upper bounds, and a `timeWidth` below 1 is a fraction of the utterance. */
export interface Masking {
  readonly frequencyMasks: number;
  readonly frequencyWidth: number;
  readonly timeMasks: number;
  readonly timeWidth: number;
}

/** The token-and-duration transducer (TDT): an LSTM prediction network, and a joint network. */
export interface TdtConfig {
  readonly predictorWidth: number;
  readonly predictorLayers: number;
  readonly jointWidth: number;
  /** The numbers of encoder frames that a step may advance by, in rising order. */
  readonly durations: readonly number[];
  /** Logit under-normalisation: subtracted from each token's log-probability, which favours longer durations. */
  readonly sigma: number;
  /** The probability that an utterance is trained with the plain RNN-T loss instead. */
  readonly omega: number;
  /** The most tokens that greedy decoding emits on one frame. */
  readonly maxSymbols: number;
  /** The loss is a mean over tokens (NeMo's mean_volume), and otherwise over utterances (mean_batch). */
  readonly perToken: boolean;
}

export interface SpeechConfig {
  readonly mel: MelConfig;
  readonly masking: Masking;
  readonly dropout: DropoutRates;
  /** Each stage of subsampling halves the frames and the mel bins, rounding up. */
  readonly stages: number;
  /** Of the subsampling convolutions. */
  readonly channels: number;
  /** The encoder's input is multiplied by sqrt(width). */
  readonly scaleInput: boolean;
  readonly width: number;
  readonly layers: number;
  readonly heads: number;
  /** The feed-forward modules' inner width. */
  readonly hidden: number;
  /** The depthwise convolution's kernel size, in frames. It is odd. */
  readonly kernel: number;
  /** Whether the blocks' linear layers, and their convolutions, have biases. */
  readonly bias: { readonly linear: boolean; readonly convolution: boolean };
  /** Subword tokens. The blank comes after them, so this is also its id. */
  readonly vocabSize: number;
  /** A model has at least one of the two heads. With both, the transducer's loss has the weight 1 - ctc.weight. */
  readonly ctc?: { readonly weight: number };
  readonly tdt?: TdtConfig;
}
