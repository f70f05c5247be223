// The decoder's weights under the names and shapes that transformers gives them.

import type { Tensor } from "../autograd/tensor.ts";
import { InputError } from "../errors.ts";
import { TRANSFER_SIZE } from "../gpu/transfer.ts";
import { checkTensors } from "../hf/weights.ts";
import type { SafetensorsFile } from "../io/safetensors.ts";
import type { Embedding, Linear } from "../nn/layers.ts";
import type { NamedTensor } from "../nn/named-tensor.ts";
import type { Tower } from "../vision/model/tower.ts";
import type { Block, Norm } from "./block.ts";
import type { StackConfig } from "./config.ts";
import type { Decoder } from "./decoder.ts";

const LLAMA = {
  /** The first is the one that is written, or for a model that reads images the second. */
  roots: ["model.", "language_model.model.", "model.language_model."],
  embedding: "embed_tokens",
  positions: "",
  norm: "norm",
  block: "layers",
  attentionNorm: "input_layernorm",
  qkv: ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
  headNorms: ["self_attn.q_norm", "self_attn.k_norm"],
  output: ["self_attn.o_proj"],
  mlpNorm: "post_attention_layernorm",
  up: ["mlp.gate_proj", "mlp.up_proj"],
  down: ["mlp.down_proj"],
  outputNorms: ["", ""],
};

const NAMES = {
  llama: LLAMA,
  // Gemma's post_attention_layernorm is not Llama's: it acts on what attention gives.
  gemma: {
    ...LLAMA,
    mlpNorm: "pre_feedforward_layernorm",
    outputNorms: ["post_attention_layernorm", "post_feedforward_layernorm"],
  },
  gpt2: {
    ...LLAMA,
    ...{ roots: ["transformer.", ""], embedding: "wte", positions: "wpe", norm: "ln_f", block: "h" },
    ...{ attentionNorm: "ln_1", qkv: ["attn.c_attn"], output: ["attn.c_proj"] },
    ...{ mlpNorm: "ln_2", up: ["mlp.c_fc"], down: ["mlp.c_proj"] },
  },
  siglip: {
    ...LLAMA,
    ...{ roots: ["vision_tower.vision_model."], norm: "post_layernorm", block: "encoder.layers" },
    ...{ attentionNorm: "layer_norm1", output: ["self_attn.out_proj"] },
    ...{ mlpNorm: "layer_norm2", up: ["mlp.fc1"], down: ["mlp.fc2"] },
  },
};

const HEAD = "lm_head.weight";
/** What the config decides, such as RoPE's frequencies and GPT-2's mask, and SigLIP's own head, which Gemma never runs. */
const NOT_OURS = /rotary_emb\.inv_freq$|\.attn\.(masked_)?bias$|\.position_ids$|vision_tower\.(vision_model\.)?head\./;
const OF_TOWER = /(^|\.)(vision_tower|multi_modal_projector)\./;

/** The decoder, or its tower. */
export interface Stack {
  readonly config: StackConfig & { readonly vision?: unknown };
  readonly blocks: readonly Block[];
  readonly norm: Norm;
}

export function rootOf({ config }: Stack): string {
  return NAMES[config.naming].roots[config.vision ? 1 : 0];
}

export function isOfTower(name: string): boolean {
  return OF_TOWER.test(name);
}

/** Each version of transformers nests Gemma 3's parts differently. This is what their names for a tensor share. */
export function bareName(name: string): string {
  return name
    .replace(/^(base_model\.model\.)?(model\.)?(?=language_model|vision_tower|multi_modal)/, "")
    .replace(/^(language_model\.)model\.|^(vision_tower\.)vision_model\./, "$1$2");
}

/** The tensors under the names that `file` has for them. */
export function asSpelledIn(file: SafetensorsFile, tensors: readonly NamedTensor[]): NamedTensor[] {
  const spellings = new Map([...file.tensors.keys()].map((name) => [bareName(name), name]));
  return tensors.map((tensor) => ({ ...tensor, name: spellings.get(bareName(tensor.name)) ?? tensor.name }));
}

/** One of our Linears, and the layers of transformers that it stands for. Their paths start below the root. */
export interface BlockLinear {
  readonly linear: Linear;
  readonly inputs: number;
  readonly outputs: number;
  readonly parts: readonly { readonly path: string; readonly first: number; readonly rows: number }[];
}

export function blockLinears({ config, blocks }: Stack): BlockLinear[] {
  const names = NAMES[config.naming];
  const [queries, keys] = [config.heads * config.headWidth, config.kvHeads * config.headWidth];
  return blocks.flatMap((block, index) =>
    (["qkv", "output", "up", "down"] as const).map((key) => {
      const linear = block[key];
      const [outputs, inputs] = linear.transposed ? linear.weight.shape.toReversed() : linear.weight.shape;
      const sizes = names[key].length === 3 ? [queries, keys, keys] : names[key].map(() => outputs / names[key].length);
      const parts = names[key].map((name, part) => ({
        path: `${names.block}.${index}.${name}`,
        first: sizes.slice(0, part).reduce((sum, rows) => sum + rows, 0),
        rows: sizes[part],
      }));
      return { linear, inputs, outputs, parts };
    }),
  );
}

function table(name: string, { shards }: Embedding): NamedTensor {
  return { name, shape: [shards.reduce((sum, { shape }) => sum + shape[0], 0), shards[0].shape[1]], pieces: shards };
}

function pair(path: string, weight?: Tensor, bias?: Tensor): NamedTensor[] {
  return Object.entries({ weight, bias }).flatMap(([kind, piece]) =>
    piece ? { name: `${path}.${kind}`, shape: piece.shape, pieces: [piece] } : [],
  );
}

function normAt(path: string, layer?: Norm): NamedTensor[] {
  return pair(path, layer?.weight, layer && "bias" in layer ? layer.bias : undefined);
}

function stackWeights(model: Stack, root: string): NamedTensor[] {
  const names = NAMES[model.config.naming];
  const linears = blockLinears(model).flatMap(({ linear: { weight, bias }, inputs, parts }) =>
    parts.flatMap(({ path, first, rows }) =>
      parts.length === 1
        ? pair(root + path, weight, bias)
        : pair(root + path, weight.view([rows, inputs], first * inputs), bias?.view([rows], first)),
    ),
  );
  const norms = model.blocks.flatMap((block, index) => {
    const at = `${root}${names.block}.${index}.`;
    const optional = (["headNorms", "outputNorms"] as const).flatMap((key) =>
      names[key].flatMap((name, which) => normAt(at + name, block[key]?.[which])),
    );
    return [
      ...normAt(at + names.attentionNorm, block.attentionNorm),
      ...normAt(at + names.mlpNorm, block.mlpNorm),
      ...optional,
    ];
  });
  return [...linears, ...norms, ...normAt(root + names.norm, model.norm)];
}

function towerWeights(tower: Tower): NamedTensor[] {
  const [root, { patchSize }, projector] = [rootOf(tower), tower.vision, tower.projector.weight];
  const [filters, bias] = pair(`${root}embeddings.patch_embedding`, tower.patches.weight, tower.patches.bias);
  return [
    { ...filters, shape: [tower.config.width, 3, patchSize, patchSize] },
    bias,
    table(`${root}embeddings.position_embedding.weight`, tower.positions),
    ...stackWeights(tower, root),
    ...normAt("multi_modal_projector.mm_soft_emb_norm", tower.projectorNorm),
    { name: "multi_modal_projector.mm_input_projection_weight", shape: projector.shape, pieces: [projector] },
  ];
}

/** The embedding comes first. */
export function namedWeights(model: Decoder, root = rootOf(model)): NamedTensor[] {
  const { config, positions, tower } = model;
  const names = NAMES[config.naming];
  return [
    table(`${root}${names.embedding}.weight`, model.embedding),
    ...(positions ? [table(`${root}${names.positions}.weight`, positions)] : []),
    ...stackWeights(model, root),
    ...(config.tied ? [] : [table(tower ? `language_model.${HEAD}` : HEAD, model.head)]),
    ...(tower ? towerWeights(tower) : []),
  ];
}

/** `namedWeights` under the names that this file uses. A file with more, fewer or other tensors is refused. */
export async function matchWeights(model: Decoder, file: SafetensorsFile): Promise<NamedTensor[]> {
  const { roots, norm } = NAMES[model.config.naming];
  const head = [HEAD, `language_model.${HEAD}`].find((name) => file.tensors.has(name));
  const root = roots.find((candidate) => file.tensors.has(`${candidate}${norm}.weight`));
  const weights = asSpelledIn(file, namedWeights(model, root)).map((weight) =>
    head && weight.name.endsWith(HEAD) ? { ...weight, name: head } : weight,
  );
  const embedding = weights[0].name;
  if (model.config.tied && head) {
    // A tied matrix is stored under either name, or under both.
    if (!file.tensors.has(embedding)) weights[0] = { ...weights[0], name: head };
    else if (!(await areEqual(file, embedding, head))) {
      throw new InputError(
        `${file.name}: the config ties ${head} to the embedding, but the two differ.\n` +
          'Set "tie_word_embeddings" to false in config.json.',
      );
    }
  }
  checkTensors(weights, file, (name) => name === head || NOT_OURS.test(name) || (!model.tower && isOfTower(name)));
  return weights;
}

async function areEqual(file: SafetensorsFile, first: string, second: string): Promise<boolean> {
  const [shape, other] = [first, second].map((name) => file.tensors.get(name)?.shape ?? []);
  if (`${shape}` !== `${other}`) return false;
  const size = shape.reduce((product, length) => product * length, 1);
  for (let start = 0; start < size; start += TRANSFER_SIZE) {
    const count = Math.min(TRANSFER_SIZE, size - start);
    const [a, b] = [await file.readFloats(first, start, count), await file.readFloats(second, start, count)];
    if (a.some((value, index) => !Object.is(value, b[index]))) return false;
  }
  return true;
}
