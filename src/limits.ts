// The limits on what is read. Each is far above what people bring, and is checked before the work that it bounds, so
// that a damaged file gets a quick refusal instead of a hang or a full memory. The manual lists them.

/** The most that is ever held as one string: a whole config or tokenizer, or one row of data. */
export const MAX_TEXT_LENGTH = 128 * 2 ** 20;
/** Code that walks a row calls itself at each level. */
export const MAX_NESTING = 64;
/** A config, a shard index or a Hub's listing. Parsed, it can take twenty times its size. */
export const MAX_CONFIG_BYTES = 16 * 2 ** 20;
/** A Parquet row group is in memory whole. */
export const MAX_GROUP_BYTES = 2 ** 31;
/** Weights hardly compress, and text 3 to 20 times. Past the free bytes, gzip or a zip may expand this much. */
export const MAX_EXPANSION = 200;
export const FREE_UNPACKED_BYTES = 32 * 2 ** 20;

/** A clip is in memory whole, before and after resampling. At 48 kHz, this is 46 minutes. */
export const MAX_CLIP_SAMPLES = 2 ** 27;
/** A photograph of 64 megapixels fits. At worst, as a progressive JPEG, it takes 2 GB to decode. */
export const MAX_IMAGE_PIXELS = 2 ** 26;
/** Images inside a data file stay there. Only those that cannot be read one by one, as from gzip, are kept in memory. */
export const MAX_HELD_IMAGE_BYTES = 2 ** 29;

/** The safetensors format's own limit. */
export const MAX_HEADER_BYTES = 100_000_000;
/** A model is traced layer by layer, and a batch is laid out on the host, before the plan can say that no GPU holds them. */
export const MAX_LAYERS = 1024;
export const MAX_PARAMETERS = 1e12;
export const MAX_BATCH_TOKENS = 2 ** 22;
/** Clips x frames x labels. The transducer's graph grows with it. */
export const MAX_BATCH_CELLS = 2 ** 25;
/** No tokenizer has more. A larger id means that a token file was read at the wrong width. */
export const MAX_VOCABULARY = 2 ** 21;
/** A plan lists each one's shard of every tensor. */
export const MAX_GPUS = 4096;
