// Every stated limit on what is read. Each is far above what people bring, and is checked before the work that it
// bounds, so that a damaged file gets a quick refusal instead of a hang or a full memory. The manual lists them.

// Text and rows

/** The most that is ever held as one string: a whole config or tokenizer, or one row of data. */
export const MAX_TEXT_LENGTH = 128 * 2 ** 20;
/** Code that walks a row calls itself at each level. */
export const MAX_NESTING = 64;
/** A Parquet row group is in memory whole. */
export const MAX_GROUP_BYTES = 2 ** 31;
export const MAX_GROUP_ROWS = 2 ** 24;
/** Deeper than this, a link almost surely leads back to its own folder. */
export const MAX_FOLDER_DEPTH = 32;

// Archives

/** Weights hardly shrink, and text 3 to 20 times. Past the free bytes, gzip or a zip may grow this much. */
export const MAX_EXPANSION = 200;
export const FREE_UNPACKED_BYTES = 32 * 2 ** 20;
/** Without ZIP64, a zip counts its entries in 16 bits. */
export const MAX_ZIP_ENTRIES = 65_000;
/** The list of a zip's entries is in memory whole. */
export const MAX_ZIP_DIRECTORY_BYTES = 64 * 2 ** 20;

// Weights

/** The safetensors format's own limit. */
export const MAX_HEADER_BYTES = 100_000_000;
export const MAX_HEADER_KEYS = 1_000_000;
export const MAX_HEADER_DEPTH = 16;

// Tokens

/** No tokenizer has more. A larger id means that a token file was read at the wrong width. */
export const MAX_VOCABULARY = 2 ** 21;
/** Four times the largest vocabularies in use. */
export const MAX_BPE_VOCABULARY = 2 ** 20;
/** Once the distinct words reach this many characters, BPE leaves new ones out. The frequent ones are in by then. */
export const MAX_BPE_WORD_CHARACTERS = 2 ** 24;
/** A batch is laid out on the host before the plan can say that no GPU holds it. */
export const MAX_BATCH_TOKENS = 2 ** 22;
