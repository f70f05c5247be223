// Text to token ids and back. A tokenizer carries the files that describe it, so a trained model is exported with
// exactly the tokenizer that it was trained with.

import { InputError } from "../../errors.ts";
import { joinPath, type Store } from "../../io/store.ts";
import { isJsonObject, parseJson, readText } from "../../io/text.ts";
import { loadTokenizers } from "../../lazy/index.ts";
import { byteLevelFiles, END_OF_TEXT, END_OF_TEXT_ID, GENERIC_CONFIG } from "./byte-level.ts";
import { contentOf, hasLlamaRules, withConfig } from "./tokenizer-config.ts";
import { type AddedToken, buildPipeline, encodeEscaped, type Library, withoutEscapes } from "./tokenizer-json.ts";

export interface Tokenizer {
  /** The highest id plus one, added tokens included. */
  readonly vocabSize: number;
  readonly bosId?: number;
  readonly eosId?: number;
  /** Tokens that are matched whole in a text before the rest is split, such as special tokens. */
  readonly addedTokens: readonly AddedToken[];
  /**
   * As in transformers, `addSpecialTokens` is on by default. It adds what tokenizer.json asks for, such as BOS.
   * With `escaped`, an added token's text with ESCAPE inside it is ordinary text, and ESCAPE itself is left out.
   */
  encode(text: string, options?: { addSpecialTokens?: boolean; escaped?: boolean }): number[];
  /** Leaves out special tokens, and ids that have no token (an embedding may have spare rows). */
  decode(ids: ArrayLike<number>): string;
  /** By relative path, the files to write into a model folder. */
  readonly files: Record<string, string>;
}

const COMPANION_FILES = [
  ...["tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"],
  ...["chat_template.jinja", "chat_template.json"],
];
const TEMPLATE_FOLDER = "additional_chat_templates";

/** For a tokenizer whose config names no EOS token, such as GPT-2's. */
const COMMON_EOS_TOKENS = [END_OF_TEXT, "<|end_of_text|>", "</s>", "<eos>", "[EOS]"];

/** One token for each UTF-8 byte, except that the text "<|endoftext|>" is the end token, 255. */
export function byteTokenizer(): Tokenizer {
  const encoder = new TextEncoder();
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  return {
    vocabSize: 256,
    eosId: END_OF_TEXT_ID,
    files: byteLevelFiles([]),
    addedTokens: [{ id: END_OF_TEXT_ID, content: END_OF_TEXT, special: true }],
    encode(text, { escaped = false } = {}) {
      const ids: number[] = [];
      for (const [index, part] of text.split(END_OF_TEXT).entries()) {
        if (index > 0) ids.push(END_OF_TEXT_ID);
        for (const byte of encoder.encode(escaped ? withoutEscapes(part) : part)) ids.push(byte);
      }
      return ids;
    },
    decode: (ids) => decoder.decode(new Uint8Array(Array.from(ids).filter((id) => id < END_OF_TEXT_ID))),
  };
}

/** `path` is a tokenizer.json or a folder that holds one. The config files beside it name the special tokens. */
export async function loadTokenizer(store: Store, path: string): Promise<Tokenizer> {
  const file = (await store.kind(path)) === "folder" ? joinPath(path, "tokenizer.json") : path;
  if ((await store.kind(file)) !== "file") {
    throw new InputError(`${file}: no such file. A tokenizer is a tokenizer.json, or a folder that holds one.`);
  }
  const files: Record<string, string> = { "tokenizer.json": await readText(await store.open(file)) };
  // A file with another name stands alone: the configs beside it may belong to another tokenizer.
  if (!/(^|[\\/])tokenizer\.json$/.test(file)) return tokenizerFromFiles(files, file);
  for (const name of [...COMPANION_FILES, ...(await namedTemplateFiles(store, sibling(file, "")))]) {
    const companion = sibling(file, name);
    if ((await store.kind(companion)) === "file") files[name] = await readText(await store.open(companion));
  }
  return tokenizerFromFiles(files, file);
}

/** A model folder's named chat templates, such as "additional_chat_templates/tool_use.jinja". */
export async function namedTemplateFiles(store: Store, folder: string): Promise<string[]> {
  const names = await store.list(joinPath(folder, TEMPLATE_FOLDER));
  return names.filter((name) => /^[^.].*\.jinja$/.test(name)).map((name) => joinPath(TEMPLATE_FOLDER, name));
}

/** The inverse of `tokenizer.files`. `path` is what errors call the tokenizer.json. */
export async function tokenizerFromFiles(files: Record<string, string>, path?: string): Promise<Tokenizer> {
  return buildTokenizer(await loadTokenizers(), files, path);
}

export function buildTokenizer(library: Library, files: Record<string, string>, path = "tokenizer.json"): Tokenizer {
  const json = parseJson(path, files["tokenizer.json"]);
  const config = readConfig(files, path);
  const pipeline = buildPipeline(
    library,
    path,
    withConfig(json, config, parseConfig(files, path, "added_tokens.json")),
  );
  const added = pipeline.get_added_tokens_decoder();
  const addedTokens = new Set([...added.values()].map((token) => token.content));
  const bos = contentOf(config.bos_token);
  const eos = contentOf(config.eos_token) ?? COMMON_EOS_TOKENS.find((end) => addedTokens.has(end));

  // In transformers a class overrides the file's rules. So an export names the generic one, unless its rules apply here.
  const { tokenizer_class } = hasLlamaRules(json, config) ? config : GENERIC_CONFIG;
  const exported = { ...GENERIC_CONFIG, ...config, tokenizer_class };
  const configText = `${JSON.stringify({ ...exported, bos_token: bos, eos_token: eos }, null, 2)}\n`;
  const tokenizer: Tokenizer = {
    vocabSize: pipeline.model.vocab.length,
    bosId: bos === undefined ? undefined : pipeline.token_to_id(bos),
    eosId: eos === undefined ? undefined : pipeline.token_to_id(eos),
    files: { ...files, "tokenizer_config.json": configText },
    addedTokens: [...added].map(([id, { content, special }]) => ({ id, content, special })),
    encode(text, { addSpecialTokens = true, escaped = false } = {}) {
      const options = { add_special_tokens: addSpecialTokens };
      const { ids } = escaped ? encodeEscaped(pipeline, text, options) : pipeline.encode(text, options);
      if (ids.some((id) => id === undefined)) {
        throw new InputError(`${path} has no token for part of the text, and no unknown token to replace it.`);
      }
      return ids;
    },
    decode(ids) {
      const known = Array.from(ids).filter((id) => pipeline.id_to_token(id) !== undefined && !added.get(id)?.special);
      return known.length > 0 ? pipeline.decode(known, { clean_up_tokenization_spaces: false }) : "";
    },
  };
  // An exported byte tokenizer gets its fast path back.
  const bytes = byteTokenizer();
  const isBytes = files["tokenizer.json"] === bytes.files["tokenizer.json"] && added.size === 1;
  return isBytes ? { ...tokenizer, encode: bytes.encode, decode: bytes.decode } : tokenizer;
}

export interface ContinuationDecoder {
  /** The text that this token completes, which may be none yet. */
  push(id: number): string;
  /** What was held back, once there are no more tokens. */
  flush(): string;
}

/**
 * Decodes generated tokens as they come. A token cannot be decoded alone: it may hold part of a character, and some
 * tokenizers drop a leading space. So each is decoded after the tokens before it, and only the new text is returned.
 */
export function continuationDecoder(tokenizer: Tokenizer, promptIds: ArrayLike<number>): ContinuationDecoder {
  let context = Array.from(promptIds);
  let pending: number[] = [];
  let emitted = tokenizer.decode(context).length;

  function take(holdPartial: boolean): string {
    const text = tokenizer.decode([...context, ...pending]);
    const partial = holdPartial && text.endsWith("\uFFFD");
    const added = text.slice(emitted, partial ? -1 : undefined);
    emitted += added.length;
    // The last complete characters are enough context, so the cost of a token does not grow with the text.
    const alone = partial ? "" : tokenizer.decode(pending);
    if (alone) [context, pending, emitted] = [pending, [], alone.length];
    return added;
  }

  return {
    push(id) {
      pending.push(id);
      return take(true);
    },
    flush: () => take(false),
  };
}

/** The special tokens that transformers passes to a chat template: bos_token, eos_token, pad_token and so on. */
export function namedTokens({ files }: Tokenizer): Record<string, string> {
  const named: Record<string, string> = {};
  for (const [key, token] of Object.entries(readConfig(files, ""))) {
    const content = contentOf(token);
    if (key.endsWith("_token") && content !== undefined) named[key] = content;
  }
  return named;
}

/** The ids that the tokenizer puts before any text: BOS, or none. */
export function leadingIds(tokenizer: Tokenizer): number[] {
  const first = tokenizer.encode("").slice(0, 1);
  return first.filter((id) => id === tokenizer.bosId || id !== tokenizer.eosId);
}

function sibling(path: string, name: string): string {
  return path.replace(/[^\\/]*$/, name);
}

/** As in transformers, the older special_tokens_map.json wins only over a config that lists no added tokens. */
function readConfig(files: Record<string, string>, path: string): Record<string, unknown> {
  const config = parseConfig(files, path, "tokenizer_config.json");
  const named = Object.entries(parseConfig(files, path, "special_tokens_map.json"))
    .filter(([key]) => !(config.added_tokens_decoder && config[key]))
    .map(([key, token]) => [key, Array.isArray(token) ? token.map(contentOf) : (contentOf(token) ?? config[key])]);
  return { ...config, ...Object.fromEntries(named) };
}

function parseConfig(files: Record<string, string>, path: string, name: string): Record<string, unknown> {
  const config = parseJson(sibling(path, name), files[name] ?? "{}");
  if (!isJsonObject(config)) throw new InputError(`${sibling(path, name)} must hold a JSON object.`);
  return config;
}
