// The shape of a FastConformer speech recogniser, and of the features that it hears. NeMo's and transformers' configs
// are both read into this, and written from it.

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

/** SpecAugment, as NeMo counts it. A `timeWidth` below 1 is a share of the clip. */
export interface Masking {
  readonly frequencyMasks: number;
  readonly frequencyWidth: number;
  readonly timeMasks: number;
  readonly timeWidth: number;
}

/** The transducer: an LSTM that predicts from the text so far, and a joint network that adds what is heard. */
export interface TdtConfig {
  readonly predictorWidth: number;
  readonly predictorLayers: number;
  readonly jointWidth: number;
  /** How many frames a token may last, rising. */
  readonly durations: readonly number[];
  /** Taken off each token's log-probability, which favours paths of few steps. */
  readonly sigma: number;
  /** The chance that a clip is scored by the plain RNN-T loss instead. */
  readonly omega: number;
  /** The most tokens that greedy decoding writes on one frame. */
  readonly maxSymbols: number;
  /** The loss is a mean over tokens (NeMo's mean_volume), and otherwise over clips (mean_batch). */
  readonly perToken: boolean;
}

export interface SpeechConfig {
  readonly mel: MelConfig;
  readonly masking: Masking;
  /** Each stage of subsampling halves the frames and the mel bins, rounding up. */
  readonly stages: number;
  readonly channels: number;
  /** The encoder's input is multiplied by sqrt(width). */
  readonly scaleInput: boolean;
  readonly width: number;
  readonly layers: number;
  readonly heads: number;
  readonly hidden: number;
  /** Frames in the depthwise convolution. It is odd. */
  readonly kernel: number;
  /** Whether the blocks' linear layers, and their convolutions, have biases. */
  readonly bias: { readonly linear: boolean; readonly convolution: boolean };
  /** Pieces of text. The blank comes after them, so this is also its id. */
  readonly vocabSize: number;
  /** A model has at least one of the two heads. With both, the transducer's weight is the rest of 1. */
  readonly ctc?: { readonly weight: number };
  readonly tdt?: TdtConfig;
}
