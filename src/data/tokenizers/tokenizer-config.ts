// transformers does not run a tokenizer.json as it stands: tokenizer_config.json adds tokens to it, and may change its
// rules. The same changes are made here, in memory. The file itself stays as it is, since fingerprints cover its text.

import { isJsonObject } from "../../io/text.ts";

type Json = Record<string, unknown>;

/** The tokenizer.json that transformers would run. `olderTokens` is added_tokens.json, which maps texts to ids. */
export function withConfig(json: unknown, config: Json, olderTokens: Json): unknown {
  if (!isJsonObject(json) || !isJsonObject(json.model)) return json;
  const added_tokens = addedTokensOf(json, config, olderTokens);
  if (!hasLlamaRules(json, config)) return { ...json, added_tokens };
  const isLegacy = config.legacy && !String(config.tokenizer_class).startsWith("Code");
  const prepend_scheme = config.add_prefix_space === false ? "never" : isLegacy ? "always" : "first";
  const pre_tokenizer = { type: "Metaspace", replacement: "▁", prepend_scheme, split: false };
  return { ...json, added_tokens, normalizer: null, pre_tokenizer };
}

/**
 * Llama 2's file prepends "▁" in its normalizer, to special tokens too, so "</s>" would match only after a space.
 * transformers' LlamaTokenizer replaces that normalizer by a Metaspace pre-tokenizer.
 */
export function hasLlamaRules(json: unknown, config: Json): boolean {
  const isLlama = /^(Code)?LlamaTokenizer(Fast)?$/.test(String(config.tokenizer_class));
  return isLlama && isJsonObject(json) && JSON.stringify(json.normalizer ?? null).includes('"Prepend"');
}

/** Those of the file, then those that the config lists, then any other special token that it names. */
function addedTokensOf(json: Json, config: Json, olderTokens: Json): Json[] {
  const objects = (values: unknown): Json[] => Object.values(values ?? {}).filter(isJsonObject);
  const tokens = new Map(objects(json.added_tokens).map((token) => [token.content, token]));
  const special = Object.entries(config)
    .filter(([key]) => /_token$|^(additional|extra)_special_tokens$/.test(key))
    .flatMap(([key, value]) => (key.endsWith("_token") ? [value] : Object.values(value ?? {})))
    .flatMap((token) => contentOf(token) ?? []);
  const older = Object.keys(olderTokens).sort((a, b) => Number(olderTokens[a]) - Number(olderTokens[b]));
  const listed = config.added_tokens_decoder
    ? objects(config.added_tokens_decoder)
    : older
        .filter((content) => !tokens.has(content))
        .map((content) => ({ content, special: special.includes(content) }));

  // A token keeps the id that it has. A new one gets the next, whatever id the config states.
  const { vocab = {} } = json.model as { vocab?: Record<string, number> | [piece: string, score: number][] };
  const pieces = Array.isArray(vocab) ? Object.fromEntries(vocab.map(([piece], id) => [piece, id])) : vocab;
  const ids = [...Object.values(pieces), ...[...tokens.values()].map(({ id }) => Number(id))];
  let nextId = ids.reduce((most, id) => Math.max(most, id), -1) + 1;
  function add(token: Json): void {
    const content = contentOf(token);
    if (!content) return;
    const id = tokens.get(content)?.id ?? (Object.hasOwn(pieces, content) ? pieces[content] : nextId++);
    tokens.set(content, { ...token, id, special: token.special || special.includes(content) });
  }
  for (const token of listed) add(token);
  for (const content of special) if (!tokens.has(content)) add({ content });
  return [...tokens.values()];
}

/** Configs spell a special token as a string, as an object with "content", or as null. */
export function contentOf(token: unknown): string | undefined {
  const content = isJsonObject(token) ? token.content : token;
  return typeof content === "string" ? content : undefined;
}
