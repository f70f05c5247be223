// The decoder's weights under the names and shapes that transformers gives them.

import type { Tensor } from "../autograd/tensor.ts";
import { InputError } from "../errors.ts";
import type { SafetensorsFile } from "../formats/safetensors.ts";
import { TRANSFER_SIZE } from "../gpu/transfer.ts";
import type { Embedding, Linear } from "../nn/layers.ts";
import type { Decoder, Norm } from "./decoder.ts";
import { checkTensors, type NamedTensor } from "./weights.ts";

const LLAMA = {
  /** The first is the one that is written. The others are those of older files, and of models that read images. */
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
};

const HEAD = "lm_head.weight";
/** What the config decides, such as RoPE's frequencies and GPT-2's mask, and the parts that read images. */
const NOT_OURS = /rotary_emb\.inv_freq$|\.attn\.(masked_)?bias$|^(model\.)?(vision_tower|multi_modal_projector)\./;

export function rootOf({ config }: Decoder): string {
  return NAMES[config.naming].roots[0];
}

/** One of our Linears, and the layers of transformers that it stands for. Their paths start below the root. */
export interface BlockLinear {
  readonly linear: Linear;
  readonly inputs: number;
  readonly outputs: number;
  readonly parts: readonly { readonly path: string; readonly first: number; readonly rows: number }[];
}

export function blockLinears({ config, blocks }: Decoder): BlockLinear[] {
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

/** The embedding comes first, and an untied head last. */
export function namedWeights(model: Decoder, root = rootOf(model)): NamedTensor[] {
  const names = NAMES[model.config.naming];
  const table = (name: string, { shards }: Embedding): NamedTensor => {
    const rows = shards.reduce((sum, { shape }) => sum + shape[0], 0);
    return { name, shape: [rows, model.config.width], pieces: shards };
  };
  const pair = (path: string, weight?: Tensor, bias?: Tensor): NamedTensor[] =>
    Object.entries({ weight, bias }).flatMap(([kind, piece]) =>
      piece ? { name: `${root}${path}.${kind}`, shape: piece.shape, pieces: [piece] } : [],
    );
  const norm = (path: string, layer?: Norm): NamedTensor[] =>
    pair(path, layer?.weight, layer && "bias" in layer ? layer.bias : undefined);

  const linears = blockLinears(model).flatMap(({ linear: { weight, bias }, inputs, parts }) =>
    parts.flatMap(({ path, first, rows }) =>
      parts.length === 1
        ? pair(path, weight, bias)
        : pair(path, weight.view([rows, inputs], first * inputs), bias?.view([rows], first)),
    ),
  );
  const norms = model.blocks.flatMap((block, index) => {
    const at = `${names.block}.${index}.`;
    const optional = (["headNorms", "outputNorms"] as const).flatMap((key) =>
      names[key].flatMap((name, which) => norm(at + name, block[key]?.[which])),
    );
    return [
      ...norm(at + names.attentionNorm, block.attentionNorm),
      ...norm(at + names.mlpNorm, block.mlpNorm),
      ...optional,
    ];
  });
  return [
    table(`${root}${names.embedding}.weight`, model.embedding),
    ...(model.positions ? [table(`${root}${names.positions}.weight`, model.positions)] : []),
    ...linears,
    ...norms,
    ...norm(names.norm, model.norm),
    ...(model.config.tied ? [] : [table(HEAD, model.head)]),
  ];
}

/** `namedWeights` under the names that this file uses. A file with more, fewer or other tensors is refused. */
export async function matchWeights(model: Decoder, file: SafetensorsFile): Promise<NamedTensor[]> {
  const { roots, norm } = NAMES[model.config.naming];
  const head = [HEAD, `language_model.${HEAD}`].find((name) => file.tensors.has(name));
  const root = roots.find((candidate) => file.tensors.has(`${candidate}${norm}.weight`));
  const weights = namedWeights(model, root).map((weight) =>
    weight.name === HEAD ? { ...weight, name: head ?? HEAD } : weight,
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
  checkTensors(weights, file, (name) => name === head || NOT_OURS.test(name));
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
