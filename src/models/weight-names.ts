// The decoder's weights under the names and shapes that transformers gives them.

import { InputError } from "../errors.ts";
import type { SafetensorsFile } from "../formats/safetensors.ts";
import { TRANSFER_SIZE } from "../gpu/transfer.ts";
import type { Embedding, Linear } from "../nn/layers.ts";
import type { Decoder } from "./decoder.ts";
import { loadTensors, type NamedTensor } from "./weights.ts";

const EMBEDDING = "model.embed_tokens.weight";
const HEAD = "lm_head.weight";

export function namedWeights(model: Decoder): NamedTensor[] {
  const { vocabSize, width, heads, kvHeads, headWidth, hidden, tied } = model.config;
  const table = (name: string, { shards }: Embedding): NamedTensor => ({
    name,
    shape: [vocabSize, width],
    pieces: shards,
  });
  const blocks = model.blocks.flatMap((block, index) => {
    const at = `model.layers.${index}`;
    const [queries, keys] = [heads * headWidth, kvHeads * headWidth];
    return [
      { name: `${at}.input_layernorm.weight`, shape: [width], pieces: [block.attentionNorm.weight] },
      ...split(`${at}.self_attn`, block.qkv, { q_proj: queries, k_proj: keys, v_proj: keys }),
      ...split(`${at}.self_attn`, block.output, { o_proj: width }),
      { name: `${at}.post_attention_layernorm.weight`, shape: [width], pieces: [block.mlpNorm.weight] },
      ...split(`${at}.mlp`, block.gateUp, { gate_proj: hidden, up_proj: hidden }),
      ...split(`${at}.mlp`, block.down, { down_proj: width }),
    ];
  });
  const norm = { name: "model.norm.weight", shape: [width], pieces: [model.norm.weight] };
  return [table(EMBEDDING, model.embedding), ...blocks, norm, ...(tied ? [] : [table(HEAD, model.head)])];
}

/** The layers that one Linear stands for, each with its number of rows. */
function split(prefix: string, { weight, bias }: Linear, parts: Record<string, number>): NamedTensor[] {
  let row = 0;
  return Object.entries(parts).flatMap(([part, rows]) => {
    const first = row;
    row += rows;
    return Object.entries({ weight, bias }).flatMap(([kind, whole]) => {
      if (!whole) return [];
      const piece = whole.view(whole.shape.with(0, rows), first * (whole.shape[1] ?? 1));
      return [{ name: `${prefix}.${part}.${kind}`, shape: piece.shape, pieces: [piece] }];
    });
  });
}

/** The model's weights under the names that this file uses. A file with more, fewer or other tensors is refused. */
export async function matchWeights(model: Decoder, file: SafetensorsFile): Promise<NamedTensor[]> {
  const weights = namedWeights(model);
  // Older files store RoPE's frequencies, which the config decides.
  const spare = new Set([...file.tensors.keys()].filter((name) => !name.endsWith("rotary_emb.inv_freq")));
  if (model.config.tied && spare.has(HEAD)) {
    // A tied matrix is stored under either name, or under both.
    if (!spare.has(EMBEDDING)) weights[0] = { ...weights[0], name: HEAD };
    else if (await areEqual(file, EMBEDDING, HEAD)) spare.delete(HEAD);
    else {
      throw new InputError(
        `${file.name}: the config ties ${HEAD} to the embedding, but the two differ.\n` +
          'Set "tie_word_embeddings" to false in config.json.',
      );
    }
  }
  for (const { name, shape } of weights) {
    const stored = file.tensors.get(name)?.shape;
    if (!stored) throw new InputError(`${file.name} has no tensor "${name}", which its config calls for.`);
    if (`${stored}` !== `${shape}`)
      throw new InputError(`${file.name}: "${name}" is [${stored}], but its config says [${shape}].`);
    spare.delete(name);
  }
  if (spare.size > 0)
    throw new InputError(`${file.name} has the tensor "${[...spare][0]}", which its config has no place for.`);
  return weights;
}

export async function loadWeights(model: Decoder, file: SafetensorsFile, signal?: AbortSignal): Promise<void> {
  await loadTensors(await matchWeights(model, file), file, signal);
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
