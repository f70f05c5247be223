// Byte-level vocabularies, as GPT-2 introduced them: text is split into words, and tokens are runs of a word's UTF-8
// bytes, so no text is ever unknown. The byte tokenizer and trained BPE tokenizers share this layout:
//
//   0 to 254   the bytes
//   255        end of text (UTF-8 never uses this byte)
//   256 on     one token for each merge

export const END_OF_TEXT = "<|endoftext|>";
export const END_OF_TEXT_ID = 255;

/** GPT-2's pre-tokenizer. It uses White_Space because JavaScript's \s differs from Unicode's at U+0085 and U+FEFF. */
export const WORD_PATTERN =
  /'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\p{White_Space}\p{L}\p{N}]+|\p{White_Space}+(?!\P{White_Space})|\p{White_Space}+/gu;

/** The tokenizer_config.json with which transformers runs a tokenizer.json as it is written. */
export const GENERIC_CONFIG = {
  tokenizer_class: "PreTrainedTokenizerFast",
  clean_up_tokenization_spaces: false,
  model_input_names: ["input_ids", "attention_mask"],
};

export const BYTE_CHARACTERS = byteCharacters();
const encoder = new TextEncoder();

/** A word as tokenizer.json spells it: one character for each of its bytes. */
export function spellBytes(word: string): string {
  let spelt = "";
  for (const byte of encoder.encode(word)) spelt += BYTE_CHARACTERS[byte];
  return spelt;
}

/** The ids of two tokens that become one. */
export type Merge = readonly [number, number];

/** The files from which transformers' AutoTokenizer loads this vocabulary. */
export function byteLevelFiles(merges: readonly Merge[]): Record<string, string> {
  const tokens = [...BYTE_CHARACTERS.slice(0, END_OF_TEXT_ID), END_OF_TEXT];
  for (const [left, right] of merges) tokens.push(tokens[left] + tokens[right]);
  const byteLevel = { type: "ByteLevel", add_prefix_space: false, trim_offsets: false, use_regex: true };
  const matching = { single_word: false, lstrip: false, rstrip: false, normalized: false };
  const tokenizer = {
    version: "1.0",
    truncation: null,
    padding: null,
    added_tokens: [{ id: END_OF_TEXT_ID, content: END_OF_TEXT, ...matching, special: true }],
    normalizer: null,
    pre_tokenizer: byteLevel,
    post_processor: null,
    decoder: byteLevel,
    model: {
      type: "BPE",
      vocab: Object.fromEntries(tokens.map((token, id) => [token, id])),
      merges: merges.map(([left, right]) => `${tokens[left]} ${tokens[right]}`),
    },
  };
  const config = { ...GENERIC_CONFIG, eos_token: END_OF_TEXT };
  return {
    "tokenizer.json": `${JSON.stringify(tokenizer)}\n`,
    "tokenizer_config.json": `${JSON.stringify(config, null, 2)}\n`,
  };
}

/** GPT-2's bytes_to_unicode: a printable byte is itself, and the others map to U+0100 and up (a space is "Ġ"). */
function byteCharacters(): string[] {
  let spare = 0x100;
  return Array.from({ length: 256 }, (_, byte) => {
    const printable = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte !== 0xad);
    return String.fromCharCode(printable ? byte : spare++);
  });
}
