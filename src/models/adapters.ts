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

/** Layers outside the blocks, which PEFT can adapt and we cannot. */
const TABLES = /(^|\.)(lm_head|embed_tokens|wte|wpe)$/;

/** `root` is the decoder's path inside transformers' model, where that is not the usual one. */
export function attachAdapters(model: Decoder, lora: LoraConfig, seed: number, root = rootOf(model)): Adapters {
  const layers = blockLinears(model);
  const paths = layers.flatMap(({ parts }) => parts.map(({ path }) => root + path));
  const all = [...new Set(paths.map((path) => path.slice(path.lastIndexOf(".") + 1)))];
  const targets = [lora.targets].flat().includes("all-linear") ? all : lora.targets;
  // An image tower has layers of the same names, for which PEFT would look for matrices too.
  const excluded = lora.saved || root === rootOf(model) ? lora.excluded : ".*vision_tower.*";
  const [rules, exceptions] = [rulesOf(targets), rulesOf(excluded ?? [])];
  const isChosen = (path: string): boolean =>
    rules.some((rule) => rule(path)) && !exceptions.some((rule) => rule(path));

  // PEFT passes over a name that the model lacks, so a saved list may hold other families' names. A user's is a typo.
  const idle = [targets].flat().filter((_, index) => !paths.some(rules[index]));
  const wrong = lora.saved && paths.some(isChosen) ? idle.find((name) => TABLES.test(name)) : idle[0];
  if (wrong !== undefined) {
    throw new InputError(`LoRA: "${wrong}" is no linear layer of the blocks. This model has ${all.join(", ")}.`);
  }

  const [tensors, adapted]: [NamedTensor[], string[]] = [[], []];
  for (const [site, { linear, inputs, outputs, parts }] of layers.entries()) {
    const chosen = parts.filter(({ path }) => isChosen(root + path));
    if (chosen.length === 0) continue;
    const settings = { ...lora, scale: loraScale(lora), seed: hash32(seed, site, 0, 0) };
    const adapter = new Lora(model.device, inputs, outputs, chosen, settings);
    linear.adapter = adapter;
    for (const [part, { path }] of chosen.entries()) {
      adapted.push(`${rootOf(model)}${path}.weight`);
      for (const [which, piece] of adapter.matrices(part).entries()) {
        tensors.push({
          name: `base_model.model.${root}${path}.lora_${"AB"[which]}.weight`,
          shape: piece.shape,
          pieces: [piece],
        });
      }
    }
  }
  return { config: { ...lora, targets, excluded }, tensors, adapted };
}

function rulesOf(names: LoraConfig["targets"]): ((path: string) => boolean)[] {
  if (typeof names === "string") return [wholeMatch(names)];
  return names.map((end) => (path) => `.${path}`.endsWith(`.${end}`));
}

function wholeMatch(pattern: string): (path: string) => boolean {
  try {
    const expression = new RegExp(`^(?:${pattern})$`);
    return (path) => expression.test(path);
  } catch (cause) {
    throw new InputError(`LoRA: the pattern ${pattern} cannot be read. List the layers instead.`, {
      cause,
    });
  }
}
