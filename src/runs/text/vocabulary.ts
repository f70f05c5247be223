// A randomly initialized model takes its tokenizer and vocabulary from the run. A pretrained one keeps its own.

import { isTokenFile, openCorpus } from "../../data/datasets/corpus.ts";
import { byteTokenizer, type Tokenizer } from "../../data/tokenizers/tokenizer.ts";
import { InputError } from "../../errors.ts";
import { configOf, type ModelSource } from "../../hf/model-source.ts";
import type { ByteSource } from "../../io/store.ts";
import type { TokenSource } from "../../io/token-file.ts";
import { MAX_VOCABULARY } from "../../limits.ts";
import type { Settings } from "../config/config.ts";

export function checkVocabulary(source: ModelSource, { vocabSize, model }: Settings): ModelSource {
  const own = configOf(source).vocabSize;
  if (vocabSize === undefined || vocabSize === own) return source;
  throw new InputError(
    `\`vocabSize\` is for a model that starts from random weights. ${model} has a vocabulary of ${own}.`,
  );
}

export async function fitVocabulary(
  source: ModelSource,
  settings: Settings,
  files: ByteSource[],
  signal?: AbortSignal,
): Promise<ModelSource> {
  const json = { ...source.json };
  const own =
    source.tokenizer ?? (source.outer && (await (await import("../../vision/rows/tokenizer.ts")).visionTokenizer()));
  const tokenizer = own ?? (files.every(isTokenFile) ? undefined : byteTokenizer());
  json.vocab_size = settings.vocabSize ?? json.vocab_size ?? tokenizer?.vocabSize;
  json.vocab_size ??= await idsNeeded(
    await openCorpus(files, { tokenDtype: settings.tokenDtype, vocabSize: 2 ** 32, signal }),
    signal,
  );
  // Left out, these would get the family's defaults, which mean other tokens here.
  json.bos_token_id = tokenizer ? (tokenizer.bosId ?? null) : (json.bos_token_id ?? null);
  json.eos_token_id = tokenizer ? (tokenizer.eosId ?? null) : (json.eos_token_id ?? null);
  if (tokenizer) json.pad_token_id = null;
  const outer = source.outer && {
    ...source.outer,
    json: { ...source.outer.json, ...imageIds(tokenizer as Tokenizer) },
  };
  return { ...source, json, tokenizer, outer };
}

/** The keys of config.json that name a tokenizer's image tokens. */
function imageIds({ addedTokens }: Tokenizer): Record<string, number> {
  const tokens = { boi: "<start_of_image>", eoi: "<end_of_image>", image: "<image_soft_token>" };
  const entries = Object.entries(tokens).map(([name, text]) => {
    const id = addedTokens.find(({ content }) => content === text)?.id;
    if (id === undefined)
      throw new InputError(`The model reads images, but the tokenizer has no ${text}. Leave out \`tokenizer\`.`);
    return [`${name}_token_index`, id];
  });
  return Object.fromEntries(entries);
}

async function idsNeeded(tokens: TokenSource, signal?: AbortSignal): Promise<number> {
  let largest = 255;
  for (let start = 0, step = 2 ** 20; start < tokens.length; start += step) {
    signal?.throwIfAborted();
    const ids = await tokens.read(start, Math.min(step, tokens.length - start));
    for (let i = 0; i < ids.length; i++) largest = Math.max(largest, ids[i]);
    if (largest >= MAX_VOCABULARY)
      throw new InputError(`${tokens.name} holds the id ${largest}. Is \`tokenDtype\` right?`);
  }
  return largest + 1;
}
