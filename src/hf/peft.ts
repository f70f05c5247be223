// Attaches LoRA adapters (nn/lora.ts) to a decoder, with PEFT's rules for choosing layers and its names for their
// matrices.

import { InputError } from "../errors.ts";
import type { Decoder } from "../models/decoder.ts";
import { Lora } from "../nn/lora.ts";
import type { NamedTensor } from "../nn/named-tensor.ts";
import { hash32 } from "../random.ts";
import { bareName, blockLinears, multimodalNames, rootOf } from "./weight-names.ts";

export interface LoraConfig {
  readonly rank: number;
  readonly alpha: number;
  readonly dropout: number;
  readonly rslora: boolean;
  readonly init: "default" | "gaussian";
  /** The ends of module names, or one pattern for a whole name. "all-linear" is every linear layer of the blocks. */
  readonly targets: readonly string[] | string;
  /** Layers that are left out although `targets` names them, in the same two forms. */
  readonly excluded?: readonly string[] | string;
  /** The indices of the blocks to adapt. Default: all. */
  readonly layers?: readonly number[] | number;
  /** The name of the list that those index, such as "layers" or "h". Default: any. */
  readonly layersPattern?: readonly string[] | string;
  /** It was read from an adapter's folder, whose tensors will show whether the targets were understood. */
  readonly saved?: boolean;
}

/** rsLoRA (rank-stabilized LoRA) divides by the square root of the rank. */
export function loraScale({ alpha, rank, rslora }: LoraConfig): number {
  return alpha / (rslora ? Math.sqrt(rank) : rank);
}

export interface Adapters {
  /** Its targets are ready to be saved: "all-linear" is spelled out, and an older transformers' paths are updated. */
  readonly config: LoraConfig;
  /** A and B of each adapted layer, in turn. */
  readonly tensors: readonly NamedTensor[];
  /** The name of the weight that each pair adapts. */
  readonly adapted: readonly string[];
}

type Rule = (path: string) => boolean;
/** A layer's path in each version of transformers, and in the model's file. */
type LayerNames = { readonly paths: readonly string[]; readonly stored: string };

/** What the targets select in one version of transformers. `all` are the layers' short names. */
type Selection = { all: string[]; targets: LoraConfig["targets"]; taken: Set<LayerNames>; unmatched: string[] };

/** PEFT's pattern for leaving out a vision tower, whose layers have the same names as the decoder's. */
export const WITHOUT_TOWER = ".*vision_tower.*";

/** `savedNames` are a saved adapter's tensors. They show which version of transformers its targets refer to. */
export function attachAdapters(model: Decoder, lora: LoraConfig, seed: number, savedNames: string[] = []): Adapters {
  const { tower } = model;
  const fileRoots = [rootOf(model), tower?.config.names.roots[0]];
  const roots = multimodalNames(model)?.peftRoots ?? model.config.names.roots.map((root) => [root]);
  const layers = (tower ? [model, tower] : [model]).flatMap((stack, index) =>
    blockLinears(stack).map(({ parts, ...layer }) => ({
      ...layer,
      parts: parts.map((part) => ({
        ...part,
        paths: roots.map((each) => each[index] + part.path),
        stored: fileRoots[index] + part.path,
      })),
    })),
  );
  const named = layers.flatMap(({ parts }) => parts);
  const selections = roots.map((_, version) => selectLayers(lora, named, version));
  const inFile = new Set(savedNames.filter((name) => name.includes(".lora_")).map(bareName));
  const fitsFile = ({ taken }: Selection): boolean =>
    inFile.size === 2 * taken.size && [...taken].every((part) => inFile.has(bareName(keyOf(part, 0))));
  const usable = selections.filter(({ taken }) => taken.size > 0);
  const selection = usable.find(fitsFile) ?? usable[0] ?? selections[0];
  const { all, targets, taken, unmatched } = selection;

  // PEFT ignores a target that matches nothing, so a saved list may have other families' names. In options, it is a
  // typo.
  const { embedding, positions } = model.config.names;
  // PEFT can also adapt these layers outside the blocks, and we cannot.
  const isTable = (name: string): boolean =>
    [embedding, positions, "lm_head"].includes(name.split(".").at(-1) as string);
  const wrong = lora.saved && taken.size > 0 ? unmatched.find(isTable) : unmatched[0];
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
    for (const [index, part] of chosen.entries()) {
      adapted.push(`${part.stored}.weight`);
      for (const [which, piece] of adapter.matrices(index).entries())
        tensors.push({ name: keyOf(part, which), shape: piece.shape, pieces: [piece] });
    }
  }
  // Targets of an older version would not name the matrices that are written.
  const listed = { targets: [...taken].map(({ paths }) => paths[0]), excluded: undefined };
  return { config: { ...lora, ...(selection === selections[0] ? { targets } : listed) }, tensors, adapted };
}

/** The name that a weight of the base has in an adapter's file. */
export function keyOfWhole(model: Decoder, name: string): string {
  const root = multimodalNames(model)?.peftRoots[0][0] ?? rootOf(model);
  return `base_model.model.${name.endsWith("lm_head.weight") ? "lm_head.weight" : name.replace(rootOf(model), root)}`;
}

function keyOf({ paths }: LayerNames, which: number): string {
  return `base_model.model.${paths[0]}.lora_${"AB"[which]}.weight`;
}

function selectLayers(lora: LoraConfig, parts: readonly LayerNames[], version: number): Selection {
  const exceptions = rulesOf(lora.excluded ?? []);
  const offered = parts.filter(({ paths }) => !exceptions.some((rule) => rule(paths[version])));
  const all = [...new Set(offered.map(({ stored }) => stored.slice(stored.lastIndexOf(".") + 1)))];
  const targets = [lora.targets].flat().includes("all-linear") ? all : lora.targets;
  // As in PEFT, a target that is a layer's whole path is taken in any block.
  const isWanted = (path: string): boolean => [targets].flat().includes(path) || isInLayers(lora, path);
  const wanted = offered.filter(({ paths }) => isWanted(paths[version]));
  const matches = rulesOf(targets).map((rule) => wanted.filter(({ paths }) => rule(paths[version])));
  const unmatched = [targets].flat().filter((_, index) => matches[index].length === 0);
  return { all, targets, taken: new Set(matches.flat()), unmatched };
}

function isInLayers({ layers = [], layersPattern }: LoraConfig, path: string): boolean {
  const [indices, lists] = [[layers].flat(), [layersPattern || []].flat()];
  const [, list = "", index] = /^(.*?)\.(\d+)\./.exec(path) ?? [];
  const isInList = lists.length === 0 || lists.some((pattern) => wholeMatch(`(.*\\.)?${pattern}`)(list));
  return indices.length === 0 || (isInList && indices.includes(Number(index)));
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
