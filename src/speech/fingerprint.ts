// A speech model's description for its fingerprint. It is a stored format, under the rules of hf/fingerprint.ts.

import type { SpeechConfig } from "./model/config.ts";

export function describeRecognizer(config: SpeechConfig, isPreset: boolean): object {
  const { mel, masking, bias, ctc, tdt } = config;
  const sizes = { width: config.width, layers: config.layers, heads: config.heads, hidden: config.hidden };
  return {
    // Format 1 has a preset's sizes first. A key keeps the place at which it is first set.
    ...(isPreset && { ...sizes, channels: config.channels }),
    mel: {
      sampleRate: mel.sampleRate,
      window: mel.window,
      hop: mel.hop,
      fftSize: mel.fftSize,
      mels: mel.mels,
      preemphasis: mel.preemphasis,
      dither: mel.dither,
    },
    masking: {
      frequencyMasks: masking.frequencyMasks,
      frequencyWidth: masking.frequencyWidth,
      timeMasks: masking.timeMasks,
      timeWidth: masking.timeWidth,
    },
    stages: config.stages,
    channels: config.channels,
    scaleInput: config.scaleInput,
    ...sizes,
    kernel: config.kernel,
    bias: { linear: bias.linear, convolution: bias.convolution },
    vocabSize: config.vocabSize,
    ctc: ctc && { weight: ctc.weight },
    tdt: tdt && {
      predictorWidth: tdt.predictorWidth,
      predictorLayers: tdt.predictorLayers,
      jointWidth: tdt.jointWidth,
      durations: tdt.durations,
      sigma: tdt.sigma,
      omega: tdt.omega,
      maxSymbols: tdt.maxSymbols,
      perToken: tdt.perToken,
    },
  };
}
