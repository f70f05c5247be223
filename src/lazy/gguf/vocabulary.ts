// A tokenizer as llama.cpp's metadata. llama.cpp does not run a tokenizer.json: it has byte-level BPE with a fixed list
// of pre-tokenizers, and SentencePiece's BPE. A tokenizer that is neither is refused.

import { type Metadata, Unsupported } from "./file.ts";

export interface Tokenizer {
  readonly bosId?: number;
  readonly eosId?: number;
  readonly addedTokens: readonly { id: number; content: string; special: boolean }[];
  readonly files: Record<string, string>;
  encode(text: string, options?: { addSpecialTokens?: boolean }): number[];
}

/** A normalizer or a pre-tokenizer. */
interface Step {
  type: string;
  normalizers?: Step[];
  pretokenizers?: Step[];
  pattern?: { Regex?: string; String?: string };
  [option: string]: unknown;
}

type Matching = { content: string; lstrip?: boolean; rstrip?: boolean; single_word?: boolean };

interface TokenizerJson {
  normalizer?: Step | null;
  pre_tokenizer?: Step | null;
  added_tokens?: Matching[];
  model: { vocab: Record<string, number>; merges?: (string | string[])[]; [option: string]: unknown };
}

const TOKEN_TYPES = { normal: 1, control: 3, userDefined: 4, unused: 5, byte: 6 };
const BYTE_TOKEN = /^<0x([0-9A-F]{2})>$/;

const wordPattern = (letters: string, digits: string, marks = ""): string =>
  String.raw`(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?${letters}+|\p{N}${digits}| ?[^\s\p{L}${marks}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`;

/** llama.cpp's name for each pre-tokenizer, by what `describe` says of its steps. */
const PRE_TOKENIZERS: Record<string, string> = {
  ByteLevel: "gpt-2",
  "Digits, ByteLevel": "smollm",
  [`${wordPattern("\\p{L}", "{1,3}")}, bytes, ignore_merges`]: "llama-bpe",
  [`${wordPattern("\\p{L}", "{1,3}")}, bytes`]: "dbrx",
  [`${wordPattern("\\p{L}", "")}, bytes`]: "qwen2",
  [`${wordPattern("[\\p{L}\\p{M}]", "", "\\p{M}")}, bytes`]: "qwen35",
};

/** llama.cpp also ends a text at these, whatever the file says. */
const KNOWN_STOPS = /^(<\|(eot_id|eom_id|im_end|end|endoftext|end_of_text)\|>|<end_of_turn>)$/;

/** `chat` is a conversation as the model's template writes it, if it has one. */
export function vocabularyOf(
  tokenizer: Tokenizer,
  size: number,
  stopIds: readonly number[],
  chat?: string,
): { metadata: Metadata; tokens: string[]; addedBos: string } {
  const json: TokenizerJson = JSON.parse(tokenizer.files["tokenizer.json"]);
  const { model } = json;
  if (!model.merges) throw new Unsupported(`its tokenizer is ${model.type}, and only BPE is written`);
  const option = ["dropout", "continuing_subword_prefix", "end_of_word_suffix"].find((key) => model[key]);
  if (option) throw new Unsupported(`llama.cpp does not support its tokenizer's ${option}`);
  const merges = model.merges.map((merge) => (typeof merge === "string" ? merge.split(" ") : merge));

  // An embedding may have spare rows, and each needs a token.
  const tokens = Array.from({ length: size }, (_, id) => `[PAD${id}]`);
  const types = tokens.map(() => TOKEN_TYPES.unused);
  for (const [token, id] of Object.entries(model.vocab)) {
    if (id >= size) throw new Unsupported(`its tokenizer has more tokens than the model's vocabulary of ${size}`);
    [tokens[id], types[id]] = [token, TOKEN_TYPES[model.byte_fallback && BYTE_TOKEN.test(token) ? "byte" : "normal"]];
  }
  for (const { id, content, special } of tokenizer.addedTokens) {
    // Gemma lists its runs of spaces as added tokens, but reaches them by merges. Its image token has no row.
    if (id >= size || (model.byte_fallback && /^▁+$/.test(content))) continue;
    [tokens[id], types[id]] = [content, special ? TOKEN_TYPES.control : TOKEN_TYPES.userDefined];
  }

  const [first] = tokenizer.encode("a");
  const addsBos = first !== tokenizer.encode("a", { addSpecialTokens: false })[0];
  // llama.cpp would also put BOS before a chat whose template leaves it out.
  const addedBos = addsBos && (chat?.startsWith(tokens[first]) ?? true) ? tokens[first] : "";
  const stops = [...new Set([tokenizer.eosId ?? [], stopIds].flat())].filter((id) => id < size);
  const [eos, ...others] = stops;
  const isKnown = (id: number): number => Number(KNOWN_STOPS.test(tokens[id]));
  const [eot, eom, ...rest] = others.sort((a, b) => isKnown(a) - isKnown(b));
  if (eos === undefined || !rest.every(isKnown))
    throw new Unsupported(`it has ${stops.length} stop tokens, and llama.cpp takes from 1 to 3`);

  const strips = stripsAfterSpecialTokens(json, tokenizer);
  const keys: Metadata = {
    ...(model.byte_fallback ? sentencePiece(json, merges, tokens, types) : byteLevel(json, merges)),
    add_space_prefix: ["bool", Boolean(model.byte_fallback) && addsSpace(tokenizer, tokens, types, strips, chat)],
    tokens: ["string", tokens],
    token_type: ["i32", types],
    bos_token_id: ["u32", addsBos ? first : (tokenizer.bosId ?? eos)],
    eos_token_id: ["u32", eos],
    eot_token_id: ["u32", eot],
    eom_token_id: ["u32", eom],
    add_bos_token: ["bool", addedBos !== ""],
    add_eos_token: ["bool", false],
  };
  const metadata = Object.fromEntries(Object.entries(keys).map(([key, value]) => [`tokenizer.ggml.${key}`, value]));
  // llama.cpp knows Phi-3's rule by the model's name.
  return { metadata: { "general.name": ["string", strips ? "Phi-3" : undefined], ...metadata }, tokens, addedBos };
}

function stepsOf(step?: Step | null): Step[] {
  return step ? ((step.normalizers ?? step.pretokenizers)?.flatMap(stepsOf) ?? [step]) : [];
}

function describe({ type, pattern, ...options }: Step): string {
  if (type === "ByteLevel" && options.add_prefix_space) return "ByteLevel with add_prefix_space";
  if (type === "ByteLevel" && options.use_regex === false) return "bytes";
  if (type === "Digits" && !options.individual_digits) return "Digits without individual_digits";
  if (type === "Metaspace" && options.split !== false) return "Metaspace with split";
  if (type === "Replace") return `Replace "${pattern?.String ?? pattern?.Regex}" by "${options.content}"`;
  if (type === "Split" && pattern?.String) return `Split at "${pattern.String}"`;
  const keepsMatches = options.behavior === (options.invert ? "Removed" : "Isolated");
  return (type === "Split" && keepsMatches && pattern?.Regex) || type;
}

function byteLevel(json: TokenizerJson, merges: string[][]): Metadata {
  // llama.cpp does not normalize, but nearly all text is in NFC already.
  const steps = [...stepsOf(json.normalizer).filter(({ type }) => type !== "NFC"), ...stepsOf(json.pre_tokenizer)];
  const rules = [...steps.map(describe), ...(json.model.ignore_merges ? ["ignore_merges"] : [])].join(", ");
  const pre = PRE_TOKENIZERS[rules];
  if (!pre)
    throw new Unsupported(`no pre-tokenizer of llama.cpp is known to match its tokenizer's: ${rules || "none"}`);
  return { model: ["string", "gpt2"], pre: ["string", pre], merges: ["string", merges.map((pair) => pair.join(" "))] };
}

/** SentencePiece has no list of merges. It joins any two neighbours that make a token, the highest score first. */
function sentencePiece(json: TokenizerJson, merges: string[][], tokens: string[], types: number[]): Metadata {
  const steps = [...stepsOf(json.normalizer), ...stepsOf(json.pre_tokenizer)].map(describe);
  // Gemma's Split finds nothing, since the spaces have been replaced by then.
  if (!/^((Prepend, )?Replace " " by "▁"(, Split at " ")?|Metaspace)$/.test(steps.join(", ")))
    throw new Unsupported(`llama.cpp's SentencePiece does not have its tokenizer's rules: ${steps.join(", ")}`);
  if (types.filter((type) => type === TOKEN_TYPES.byte).length < 256)
    throw new Unsupported("its tokenizer has byte_fallback, but lacks some of the tokens <0x00> to <0xFF>");

  const ranks = new Map(merges.map((pair, rank) => [pair.join(""), rank] as const).reverse());
  const pairs = new Set(merges.map((pair) => pair.join(" ")));
  const normal = new Set(tokens.filter((_, id) => types[id] === TOKEN_TYPES.normal));
  for (const token of normal) {
    for (let cut = 1; cut < token.length; cut++) {
      const [left, right] = [token.slice(0, cut), token.slice(cut)];
      if (normal.has(left) && normal.has(right) && !pairs.has(`${left} ${right}`))
        throw new Unsupported(`llama.cpp would join "${left}" and "${right}", for which its tokenizer has no merge`);
    }
  }
  const scores = tokens.map((token) => -(ranks.get(token) ?? merges.length));
  return { model: ["string", "llama"], pre: ["string", "default"], scores: ["f32", scores] };
}

/** Phi-3's special tokens absorb the white space after them. llama.cpp has no other such rule. */
function stripsAfterSpecialTokens(json: TokenizerJson, { files }: Tokenizer): boolean {
  const listed = Object.values<Matching>(JSON.parse(files["tokenizer_config.json"] ?? "{}").added_tokens_decoder ?? {});
  const added = new Map([...(json.added_tokens ?? []), ...listed].map((token) => [token.content, token]));
  const exempt = ["<unk>", "<s>", "<|endoftext|>"];
  const strips = Boolean(added.get("</s>")?.rstrip) && exempt.every((content) => added.has(content));
  for (const { content, lstrip, rstrip = false, single_word } of added.values()) {
    if (lstrip || single_word || rstrip !== (strips && !exempt.includes(content)))
      throw new Unsupported(
        `llama.cpp does not support lstrip, rstrip or single_word as the token ${content} has them`,
      );
  }
  return strips;
}

/**
 * llama.cpp puts a space before every run of text between special tokens, or before none. Some tokenizers put one only
 * before the first. So this takes the setting that spells a chat as the tokenizer does, and if it can, plain text too.
 */
function addsSpace(tokenizer: Tokenizer, tokens: string[], types: number[], strips: boolean, chat = "a"): boolean {
  const isAdded = (id: number): boolean => [TOKEN_TYPES.control, TOKEN_TYPES.userDefined].includes(types[id]);
  const added = tokens.filter((_, id) => isAdded(id)).sort((a, b) => b.length - a.length);
  const pattern = added.map((token) => token.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&")).join("|") || "(?!)";
  const separator = new RegExp(`(${pattern})${strips ? String.raw`(?:(?<!<s>|<\|endoftext\|>)\s+)?` : ""}`);
  const ascii = (text: string): string => text.replaceAll("▁", " ").replace(/[^\0-~]/g, "");
  function spellsAlike(text: string, space: boolean): boolean {
    const ours = tokenizer
      .encode(text, { addSpecialTokens: false })
      .map((id) => tokens[id].replace(BYTE_TOKEN, (_, hex) => String.fromCharCode(Number.parseInt(hex, 16))));
    const theirs = text.split(separator).map((part, index) => (space && part && index % 2 === 0 ? ` ${part}` : part));
    return ascii(ours.join("")) === ascii(theirs.join(""));
  }
  const forPlainText = spellsAlike("a", true);
  const space = [forPlainText, !forPlainText].find((each) => spellsAlike(chat, each));
  if (space === undefined)
    throw new Unsupported("llama.cpp would put other spaces around its chat template's special tokens");
  return space;
}
