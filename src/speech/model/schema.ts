// What NeMo's and transformers' config readers share: the values that a setting may take, and a way to state a
// section's keys once for both reading and writing.

import { z } from "zod";
import { InputError } from "../../errors.ts";
import { MAX_LAYERS, MAX_PARAMETERS, MAX_VOCABULARY } from "../../limits.ts";
import type { Masking, SpeechConfig } from "./config.ts";

const count = z.int().min(1);
const fraction = z.number().min(0).max(1);
const upTo = (limit: number) => count.max(limit, `It is over the limit of ${limit}`);

export const VALUES = {
  count,
  fraction,
  dropout: z.number().min(0).lt(1),
  odd: count.refine((value) => value % 2 === 1, "It must be odd"),
  powerOfTwo: count.min(2).refine((value) => (value & (value - 1)) === 0, "It must be a power of two"),
  sampleRate: count.min(1000),
  layers: upTo(MAX_LAYERS),
  vocabSize: upTo(MAX_VOCABULARY),
  /** null turns it off. */
  preemphasis: z.preprocess((value) => (value === null ? 0 : value), fraction.default(0.97)),
  durations: z
    .array(z.int().min(0))
    .refine((all) => all.every((duration, at) => at === 0 || duration > all[at - 1]), "They must be in rising order")
    .refine((all) => all.includes(1), "One of them must be 1"),
};

/** A setting of which only these values are implemented. The first is what an absent key means. */
export function only<const T extends z.core.util.Literal>(...values: [T, ...T[]]) {
  return z.literal(values, `It must be ${values[0]}`).optional();
}

/**
 * A section of a config file. `fields` maps our names to the file's keys, as in `width: ["d_model", count]`. `fixed`
 * has the keys that are only checked, so that a setting which is not implemented is refused by name.
 */
export function section<const F extends Record<string, readonly [key: string, schema: z.ZodType]>>(
  fields: F,
  fixed: z.ZodRawShape = {},
) {
  type Values = { -readonly [Name in keyof F]: z.output<F[Name][1]> };
  const pairs = Object.entries(fields).map(([name, [key]]) => ({ name, key }));
  return {
    schema: z
      .object({ ...fixed, ...Object.fromEntries(Object.values(fields)) })
      .transform((json) => Object.fromEntries(pairs.map(({ name, key }) => [name, json[key]])) as Values),
    write: (values: { [Name in keyof F]?: unknown }) =>
      Object.fromEntries(pairs.map(({ name, key }) => [key, values[name]])),
  };
}

/** SpecAugment's settings, under NeMo's keys in either kind of file. */
export function maskingSection(defaults: Masking) {
  return section(
    {
      frequencyMasks: ["freq_masks", z.int().min(0).default(defaults.frequencyMasks)],
      frequencyWidth: ["freq_width", z.int().min(0).default(defaults.frequencyWidth)],
      timeMasks: ["time_masks", z.int().min(0).default(defaults.timeMasks)],
      timeWidth: ["time_width", z.number().min(0).default(defaults.timeWidth)],
    },
    { rect_masks: only(0), mask_value: only(0) },
  );
}

/** Refuses sizes that are each valid, but do not fit together. */
export function checkSpeechConfig(config: SpeechConfig, where: string): SpeechConfig {
  const { mel, width, heads, hidden, layers, channels, stages, vocabSize, tdt } = config;
  if (mel.window > mel.fftSize) {
    throw new InputError(`${where}: the window of ${mel.window} samples is longer than n_fft, ${mel.fftSize}.`);
  }
  if (width % heads !== 0 || width % 2 !== 0) {
    throw new InputError(`${where}: the encoder's width, ${width}, must be even and a multiple of its ${heads} heads.`);
  }
  const encoder = width * (layers * (4 * hidden + 8 * width) + channels * mel.mels) + stages * channels ** 2;
  const widest = Math.max(width, tdt?.predictorWidth ?? 0, tdt?.jointWidth ?? 0);
  if (encoder + widest * (3 * vocabSize + 8 * widest * (tdt?.predictorLayers ?? 0)) > MAX_PARAMETERS) {
    throw new InputError(
      `${where}: its sizes come to over ${MAX_PARAMETERS / 1e9} billion parameters, which is the limit.`,
    );
  }
  return config;
}
