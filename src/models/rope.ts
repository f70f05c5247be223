// Rotary position embedding (RoPE; Su et al., 2021). Each pair of channels of a query or key is rotated by the token's
// position times that pair's frequency, so a query's product with a key depends only on the distance between them.

import { z } from "zod";
import { uploaded } from "../autograd/create.ts";
import { ropeAngles } from "../autograd/ops/attention.ts";
import type { Tensor } from "../autograd/tensor.ts";
import { checked, type Json } from "./config.ts";
import type { RopeConfig } from "./stack-config.ts";

/** Each position's cosines and sines: [tokens, rotated channels]. */
export function anglesAt(positions: Tensor, rope: RopeConfig, headWidth: number): Tensor {
  const frequencies = ropeFrequencies(rope, rotaryWidth(rope, headWidth));
  const angles = ropeAngles(positions, uploaded(positions.device, frequencies, [frequencies.length]));
  return rope.scaling?.type === "longrope" ? angles.mul(rope.scaling.magnitude) : angles;
}

/** How many of a head's channels are rotated. */
export function rotaryWidth({ fraction = 1 }: RopeConfig, headWidth: number): number {
  return Math.floor(fraction * headWidth);
}

/** In radians a position, for each pair of the rotated channels. */
function ropeFrequencies({ theta, scaling }: RopeConfig, width: number): Float32Array {
  return Float32Array.from({ length: width / 2 }, (_, pair) => {
    const frequency = 1 / Math.fround(theta ** Math.fround((2 * pair) / width));
    if (!scaling) return frequency;
    if (scaling.type === "longrope") return frequency / scaling.factor[pair];
    if (scaling.type === "linear") return frequency / scaling.factor;
    // Llama 3 scales the pairs that make fewer than `low` turns over the original context, leaves alone those that make
    // more than `high`, and interpolates between.
    const turns = (scaling.context * frequency) / (2 * Math.PI);
    const kept = Math.min(1, Math.max(0, (turns - scaling.low) / (scaling.high - scaling.low)));
    return frequency * (kept + (1 - kept) / scaling.factor);
  });
}

const KEYS = z.object({
  rope_type: z.enum(["default", "linear", "llama3"], {
    error: ({ input }) => `"${input}" is not default, linear or llama3`,
  }),
  rope_theta: z.number().positive(),
  factor: z.number().positive().default(1),
  low_freq_factor: z.number().positive().default(1),
  high_freq_factor: z.number().positive().default(4),
  original_max_position_embeddings: z.int().positive().default(8192),
  partial_rotary_factor: z.literal(1).nullish(),
});

/** transformers 5 writes rope_parameters, where transformers 4 wrote rope_theta and rope_scaling. */
export function ropeKeys(json: Json, defaultTheta = 1e4): Json {
  const { rope_theta, partial_rotary_factor } = json;
  const given = { rope_type: "default", rope_theta: rope_theta ?? defaultTheta, partial_rotary_factor };
  for (const section of [json.rope_parameters, json.rope_scaling] as (Json | undefined)[]) {
    // The oldest configs say "type".
    Object.assign(given, section?.type && { rope_type: section.type }, section);
  }
  return given;
}

/** From config.json. */
export function parseRope(json: Json, where: string, defaultTheta?: number): RopeConfig {
  const { rope_type: type, rope_theta: theta, factor, ...rest } = checked(KEYS, ropeKeys(json, defaultTheta), where);
  if (type === "default") return { theta };
  if (type === "linear") return { theta, scaling: { type, factor } };
  const { low_freq_factor: low, high_freq_factor: high, original_max_position_embeddings: context } = rest;
  return { theta, scaling: { type, factor, low, high, context } };
}

/** The same, for a family that has partial RoPE. */
export function parsePartialRope(json: Json, where: string, defaultFraction = 1): RopeConfig {
  const keys = ropeKeys(json);
  const schema = z.object({ partial_rotary_factor: z.number().positive().max(1).nullish() });
  const fraction = checked(schema, keys, where).partial_rotary_factor ?? defaultFraction;
  return { ...parseRope({ rope_parameters: { ...keys, partial_rotary_factor: 1 } }, where), fraction };
}
