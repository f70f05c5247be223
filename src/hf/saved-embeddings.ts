// PEFT saves the embedding and the output head whole, beside the LoRA matrices, when tokens were added to the
// vocabulary or save_embedding_layers is on. They are frozen, and take the place of the base model's.

import type { SafetensorsFile } from "../io/safetensors.ts";

const EMBEDDING = /(^|\.)(embed_tokens|wte)\.weight$/;
const HEAD = /(^|\.)lm_head\.weight$/;

export function isEmbeddingOrHead(name: string): boolean {
  return EMBEDDING.test(name) || HEAD.test(name);
}

/** The base's file as it would be with the adapter's embeddings, and their rows. Undefined if the adapter has none. */
export function withSavedEmbeddings(
  base: SafetensorsFile,
  adapter: SafetensorsFile,
  tied: boolean,
): { weights: SafetensorsFile; vocabSize: number } | undefined {
  const [embedding, head] = [EMBEDDING, HEAD].map((kind) => [...adapter.tensors].find(([name]) => kind.test(name)));
  const either = embedding ?? head;
  if (!either) return undefined;
  const replacement = (name: string): typeof embedding => {
    if (!isEmbeddingOrHead(name)) return undefined;
    return tied ? either : HEAD.test(name) ? head : embedding;
  };
  const weights: SafetensorsFile = {
    ...base,
    tensors: new Map([...base.tensors].map(([name, info]) => [name, replacement(name)?.[1] ?? info])),
    readFloats(name, start, count) {
      const [saved] = replacement(name) ?? [];
      return saved ? adapter.readFloats(saved, start, count) : base.readFloats(name, start, count);
    },
  };
  return { weights, vocabSize: either[1].shape[0] };
}
