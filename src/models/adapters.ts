// LoRA on a decoder, with PEFT's rules for choosing layers and PEFT's names for their matrices.

import { hash32 } from "../data/random.ts";
import { InputError } from "../errors.ts";
import { type LoraConfig, loraScale } from "../formats/adapter-config.ts";
import { Lora } from "../nn/lora.ts";
import type { Decoder } from "./decoder.ts";
import { blockLinears, rootOf } from "./weight-names.ts";
import type { NamedTensor } from "./weights.ts";

export interface Adapters {
  /** With the layers' names in the place of "all-linear". */
  readonly config: LoraConfig;
  /** A and B of each adapted layer, in turn. */
  readonly tensors: readonly NamedTensor[];
  /** The name of the weight that each pair adapts. */
  readonly adapted: readonly string[];
}

type Rule = (path: string) => boolean;
type Named = { readonly path: string; readonly stored: string };

/** Layers outside the blocks, which PEFT can adapt and we cannot. */
const TABLES = /(^|\.)(lm_head|embed_tokens|wte|wpe)$/;

/** PEFT's pattern for leaving out an image tower, whose layers have the same names as the decoder's. */
export const WITHOUT_TOWER = ".*vision_tower.*";

export function attachAdapters(model: Decoder, lora: LoraConfig, seed: number): Adapters {
  // PEFT names a layer by its place in transformers' model, which for Gemma 3 is not its name in the file.
  const stacks = model.tower
    ? [[model, "model.language_model."] as const, [model.tower, "model.vision_tower."] as const]
    : [[model, rootOf(model)] as const];
  const layers = stacks.flatMap(([stack, root]) =>
    blockLinears(stack).map(({ parts, ...layer }) => ({
      ...layer,
      parts: parts.map((part) => ({ ...part, path: root + part.path, stored: rootOf(stack) + part.path })),
    })),
  );
  // An older adapter's pattern may be written for the names in the file.
  const fits = (rule: Rule, { path, stored }: Named): boolean => rule(path) || rule(stored);
  const exceptions = rulesOf(lora.excluded ?? []);
  const offered = layers.flatMap(({ parts }) => parts).filter((part) => !exceptions.some((rule) => fits(rule, part)));
  const all = [...new Set(offered.map(({ path }) => path.slice(path.lastIndexOf(".") + 1)))];
  const targets = [lora.targets].flat().includes("all-linear") ? all : lora.targets;
  const matches = rulesOf(targets).map((rule) => offered.filter((part) => fits(rule, part)));
  const taken = new Set<Named>(matches.flat());

  // PEFT passes over a name that the model lacks, so a saved list may hold other families' names. A user's is a typo.
  const idle = [targets].flat().filter((_, index) => matches[index].length === 0);
  const wrong = lora.saved && taken.size > 0 ? idle.find((name) => TABLES.test(name)) : idle[0];
  if (wrong !== undefined) {
    throw new InputError(`LoRA: "${wrong}" is no linear layer of the blocks. This model has ${all.join(", ")}.`);
  }

  const [tensors, adapted]: [NamedTensor[], string[]] = [[], []];
  for (const [site, { linear, inputs, outputs, parts }] of layers.entries()) {
    const chosen = parts.filter((part) => taken.has(part));
    if (chosen.length === 0) continue;
    const settings = { ...lora, scale: loraScale(lora), seed: hash32(seed, site, 0, 0) };
    const adapter = new Lora(model.device, inputs, outputs, chosen, settings);
    linear.adapter = adapter;
    for (const [part, { path, stored }] of chosen.entries()) {
      adapted.push(`${stored}.weight`);
      for (const [which, piece] of adapter.matrices(part).entries()) {
        tensors.push({
          name: `base_model.model.${path}.lora_${"AB"[which]}.weight`,
          shape: piece.shape,
          pieces: [piece],
        });
      }
    }
  }
  return { config: { ...lora, targets }, tensors, adapted };
}

function rulesOf(names: LoraConfig["targets"]): Rule[] {
  if (typeof names === "string") return [wholeMatch(names)];
  return names.map((end) => (path) => `.${path}`.endsWith(`.${end}`));
}

function wholeMatch(pattern: string): Rule {
  try {
    const expression = new RegExp(`^(?:${pattern})$`);
    return (path) => expression.test(path);
  } catch (cause) {
    throw new InputError(`LoRA: the pattern ${pattern} cannot be read. List the layers instead.`, {
      cause,
    });
  }
}
