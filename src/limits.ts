// Every stated limit on what is read. Each is far above what people bring, and is checked before the work that it
// bounds, so that a damaged file gets a quick refusal instead of a hang or a full memory. The manual lists them.

// Text and rows

/** The most that is ever held as one string: a whole config or tokenizer, or one row of data. */
export const MAX_TEXT_LENGTH = 128 * 2 ** 20;
/** Code that walks a row calls itself at each level. */
export const MAX_NESTING = 64;
/** In one JSON text. Parsed, a value takes up to 20 times the room of its shortest spelling. */
export const MAX_JSON_VALUES = 2 ** 23;
/** Three Bibles. A longer row of a table is a quote that was left open. */
export const MAX_TABLE_ROW_LENGTH = 2 ** 24;
/** Four times Excel's. */
export const MAX_COLUMNS = 2 ** 16;
/** A config of settings. There is room for the paths of some thousand files. */
export const MAX_CONFIG_LENGTH = 2 ** 18;
/** Each YAML alias is looked up in the whole file. */
export const MAX_CONFIG_ALIASES = 100;
/** A Parquet row group is in memory whole. */
export const MAX_GROUP_BYTES = 2 ** 31;
export const MAX_GROUP_ROWS = 2 ** 24;
export const MAX_GROUP_VALUES = 2 ** 28;
/** Deeper than this, a link almost surely leads back to its own folder. */
export const MAX_FOLDER_DEPTH = 32;

// Sound

/** What FLAC can state. A resampling filter grows with the ratio of the rates. */
export const MAX_SAMPLE_RATE = 2 ** 20;
/** A clip is in memory whole, before and after resampling. At 48 kHz, this is 46 minutes. */
export const MAX_CLIP_SAMPLES = 2 ** 27;
/** Chunks, tags or blocks of metadata before the sound. Each may take a read of its own. */
export const MAX_AUDIO_BLOCKS = 1024;
/** Over an hour of speech. */
export const MAX_TRANSCRIPT_LENGTH = 2 ** 17;

// Images

/** The file is in memory whole. */
export const MAX_IMAGE_BYTES = 128 * 2 ** 20;
/** A photograph of 64 megapixels fits. At worst, as a progressive JPEG, it takes 2 GB to decode. */
export const MAX_IMAGE_PIXELS = 2 ** 26;
/** Resizing lists weights for each pixel of a side, and reading a PNG makes a view of each row. */
export const MAX_IMAGE_SIDE = 2 ** 15;
/** A PNG's chunks, which mostly hold 8 KiB or more, or a JPEG's segments. */
export const MAX_IMAGE_BLOCKS = 2 ** 15;
/** A progressive JPEG has about ten. A scan of a few bytes can make the decoder walk the whole image. */
export const MAX_JPEG_SCANS = 100;
/** Images inside a data file stay there. Only those that cannot be read one by one, as from gzip, are kept in memory. */
export const MAX_HELD_IMAGE_BYTES = 2 ** 29;

// Archives

/** Weights hardly shrink, and text 3 to 20 times. Past the free bytes, gzip or a zip may grow this much. */
export const MAX_EXPANSION = 200;
export const FREE_UNPACKED_BYTES = 32 * 2 ** 20;
/** Without ZIP64, a zip counts its entries in 16 bits. */
export const MAX_ZIP_ENTRIES = 65_000;
/** The list of a zip's entries is in memory whole. */
export const MAX_ZIP_DIRECTORY_BYTES = 64 * 2 ** 20;
/** Each takes a read of its own. A .nemo archive has six. */
export const MAX_TAR_ENTRIES = 1000;
/** An entry that holds the next one's long name and attributes. */
export const MAX_TAR_NAME_BYTES = 2 ** 20;
/** Gzip cannot be read by range, so such a tar is in memory whole. */
export const MAX_UNPACKED_TAR_BYTES = 2 ** 32;

// Weights

/** The safetensors format's own limit. */
export const MAX_HEADER_BYTES = 100_000_000;
/** Keys, values and items of lists. A tensor has about a dozen. */
export const MAX_HEADER_VALUES = 2_000_000;
export const MAX_HEADER_DEPTH = 16;
/** In one file, or in all the shards of a model. A decoder has about a dozen for each layer. */
export const MAX_TENSORS = 100_000;
/** Each is opened, or asked for from a server, before any is read. */
export const MAX_SHARDS = 1000;
/** The list of tensors in a file of PyTorch's. A tensor takes about 200 bytes and 30 instructions. */
export const MAX_PICKLE_BYTES = 32 * 2 ** 20;
export const MAX_PICKLE_STEPS = 1_000_000;

// Models

/** A config, a shard index or a Hub's listing. Parsed, it can take twenty times its size. */
export const MAX_CONFIG_BYTES = 16 * 2 ** 20;
/** A model is traced layer by layer before the plan can say that no GPU holds it. */
export const MAX_LAYERS = 1024;
export const MAX_HEADS = 1024;
/** Of the model or a head, and the rank of an adapter. */
export const MAX_WIDTH = 2 ** 16;
export const MAX_MLP_WIDTH = 2 ** 20;
/** In all its matrices. Sizes that each pass can still multiply to more pieces than a plan can list. */
export const MAX_PARAMETERS = 1e12;
/** A plan lists each one's share of every tensor. */
export const MAX_GPUS = 4096;
/** Beyond it, f32 cannot tell one position from the next. */
export const MAX_POSITIONS = 2 ** 24;
/** Sixteen times Gemma 3's. Each attends to all the others. */
export const MAX_PATCHES = 2 ** 16;
/** It lists the vocabulary three times, which takes about 300,000 characters for 8,192 pieces. */
export const MAX_NEMO_CONFIG_LENGTH = 2 ** 20;
export const MAX_SPEECH_MODEL = {
  fftSize: 8192,
  mels: 512,
  masks: 1000,
  subsampling: 32,
  kernel: 255,
  duration: 32,
  symbols: 1000,
};

// Chat templates

/** In characters. Long ones have 20,000. */
export const MAX_TEMPLATE_LENGTH = 2 ** 18;
/** The limit of Jinja's own sandbox, in which transformers runs a template. */
export const MAX_TEMPLATE_RANGE = 100_000;
/** Expressions and macro calls inside one another. */
export const MAX_TEMPLATE_DEPTH = 400;
/** For one chat, in characters: so many, and a multiple of the chat's own size. data/jinja-meter.ts counts them. */
export const MAX_TEMPLATE_WORK = { free: 2 ** 26, timesInput: 256 };
export const MAX_TEMPLATE_OUTPUT = { free: 2 ** 20, timesInput: 8 };

// Tokens

/** No tokenizer has more. A larger id means that a token file was read at the wrong width. */
export const MAX_VOCABULARY = 2 ** 21;
/** Four times the largest vocabularies in use. */
export const MAX_BPE_VOCABULARY = 2 ** 20;
/** Once the distinct words reach this many bytes, BPE leaves new ones out. The frequent ones are in by then. */
export const MAX_BPE_WORD_BYTES = 2 ** 24;
/** In a speech model's vocabulary. Those in use have up to 16,384. */
export const MAX_PIECES = 2 ** 16;
/** Four times SentencePiece's default. Every way to cut a piece in two is tried. */
export const MAX_PIECE_LENGTH = 64;
/** Its tokenizer.model or tokenizer.json is in memory whole. */
export const MAX_PIECES_FILE_BYTES = 16 * 2 ** 20;
/** One rule of its normalizer. Unicode's longest replacement has 33 bytes. */
export const MAX_REPLACEMENT_BYTES = 256;
/** A batch is laid out on the host before the plan can say that no GPU holds it. */
export const MAX_BATCH_TOKENS = 2 ** 22;
/** Clips x frames x labels. The transducer's graph grows with it, and takes minutes to plan long before it is refused. */
export const MAX_BATCH_CELLS = 2 ** 25;
