// The decoder's state dict: its weights under the names and shapes that transformers gives them. Each family has the
// names. A matrix that is fused here, such as Q, K and V, appears as views of its rows.

import { Tensor } from "../autograd/tensor.ts";
import type { Stack } from "../models/block.ts";
import type { DecoderNames } from "../models/config.ts";
import type { Decoder } from "../models/decoder.ts";
import type { Sublayer } from "../models/sublayer.ts";
import type { Embedding, Linear } from "../nn/layers.ts";
import type { NamedTensor } from "../nn/named-tensor.ts";

/** One of our Linears, and the layers of transformers that it holds. Their paths start below the root. */
export interface BlockLinear {
  readonly linear: Linear;
  readonly inputs: number;
  readonly outputs: number;
  readonly parts: readonly { readonly path: string; readonly first: number; readonly rows: number }[];
}

export function multimodalNames({ config, tower }: Decoder): DecoderNames["multimodal"] {
  return tower && config.names.multimodal;
}

export function rootOf(model: Decoder): string {
  return multimodalNames(model)?.root ?? model.config.names.roots[0];
}

/** The embedding comes first. */
export function namedWeights(model: Decoder, root = rootOf(model)): NamedTensor[] {
  const { names, tied } = model.config;
  return [
    tableWeight(root + names.embedding, model.embedding),
    ...(model.positions ? [tableWeight(root + names.positions, model.positions)] : []),
    ...stackWeights(model, root),
    ...(tied ? [] : [tableWeight(multimodalNames(model)?.head ?? "lm_head", model.head)]),
    ...(model.tower?.namedWeights() ?? []),
  ];
}

/** The weights of the blocks and of the final norm. */
export function stackWeights(stack: Stack, root: string): NamedTensor[] {
  const { names } = stack.config;
  const linears = blockLinears(stack).flatMap(({ linear, inputs, parts }) =>
    parts.flatMap(({ path, first, rows }) => {
      if (parts.length === 1) return layerWeights(root + path, linear);
      const weight = linear.weight.view([rows, inputs], first * inputs);
      return layerWeights(root + path, { weight, bias: linear.bias?.view([rows], first) });
    }),
  );
  const others = stack.blocks.flatMap(({ mixerNorm, mixer, mlpNorm, postNorms }, index) => {
    const [mixerPostNorm, mlpPostNorm] = postNorms ?? [];
    const byRole = { mixerNorm, mlpNorm, ...mixer.otherWeights?.(), mixerPostNorm, mlpPostNorm };
    return Object.entries(byRole).flatMap(([role, layer]) =>
      layer ? layerWeights(`${root}${names.blocks}.${index}.${names.block[role]}`, layer) : [],
    );
  });
  return [...linears, ...others, ...layerWeights(root + names.norm, stack.norm)];
}

export function blockLinears({ config: { names }, blocks }: Stack): BlockLinear[] {
  return blocks.flatMap(({ mixer, mlp }, index) =>
    [mixer, mlp]
      .flatMap((sublayer: Sublayer) => Object.entries(sublayer.projections()))
      .map(([role, { linear, fused }]) => {
        const [outputs, inputs] = linear.transposed ? linear.weight.shape.toReversed() : linear.weight.shape;
        const partNames = [names.block[role]].flat();
        const widths = fused && partNames.length > 1 ? fused : [outputs];
        const parts = partNames.map((name, part) => ({
          path: `${names.blocks}.${index}.${name}`,
          first: widths.slice(0, part).reduce((sum, rows) => sum + rows, 0),
          rows: widths[part],
        }));
        return { linear, inputs, outputs, parts };
      }),
  );
}

/** A bare tensor, like an `nn.Parameter`, has the path itself as its name. */
export function layerWeights(path: string, layer: { weight: Tensor; bias?: Tensor } | Tensor): NamedTensor[] {
  if (layer instanceof Tensor) return [{ name: path, shape: layer.shape, pieces: [layer] }];
  return Object.entries({ weight: layer.weight, bias: layer.bias }).flatMap(([kind, piece]) =>
    piece ? { name: `${path}.${kind}`, shape: piece.shape, pieces: [piece] } : [],
  );
}

export function tableWeight(path: string, { shards }: Embedding): NamedTensor {
  const rows = shards.reduce((sum, { shape }) => sum + shape[0], 0);
  return { name: `${path}.weight`, shape: [rows, shards[0].shape[1]], pieces: shards };
}

export function isOfTower(name: string): boolean {
  return /(^|\.)(vision_tower|multi_modal_projector)\./.test(name);
}

/** Each version of transformers nests a multimodal model's parts differently. This is what their names share.
 * An adapter for the language model alone has the same names as one for the whole. */
export function bareName(name: string): string {
  return name
    .replace(/^base_model\.model\.model\.(?=layers\.)/, "language_model.")
    .replace(/^(base_model\.model\.)?(model\.)?(?=language_model|vision_tower|multi_modal)/, "")
    .replace(/^(language_model\.)model\.|^(vision_tower\.)vision_model\./, "$1$2");
}
