// The table of limits, from the constants that enforce them.

import * as constants from "../../src/limits.ts";
import { table } from "./table.ts";

const limits = { ...constants };

type Scaled = { free: number; timesInput: number };

const count = (value: number): string => value.toLocaleString("en");
const bytes = (value: number): string => (value % 2 ** 20 ? `${value / 1e6} MB` : `${count(value / 2 ** 20)} MiB`);
const scaled = ({ free, timesInput }: Scaled): string => `${count(free)}, plus ${timesInput} times the chat's size`;

/** A limit without a row here is a type error. */
const ROWS: { [Name in keyof typeof limits]: [what: string, format: (value: (typeof limits)[Name]) => string] } = {
  MAX_TEXT_LENGTH: ["Characters in a JSON row or a tokenizer. An object around a list is one row", count],
  MAX_NESTING: ["Levels of nesting in JSON and YAML", count],
  MAX_JSON_VALUES: ["Values in a JSON row or file", count],
  MAX_TABLE_ROW_LENGTH: ["Characters in a table's row", count],
  MAX_COLUMNS: ["Columns of a table", count],
  MAX_CONFIG_LENGTH: ["Characters in a `--config` file", count],
  MAX_CONFIG_ALIASES: ["YAML aliases in it. None may be inside an anchored value", count],
  MAX_GROUP_BYTES: ["A Parquet row group, unpacked. One is in memory at a time", bytes],
  MAX_GROUP_ROWS: ["Rows in a Parquet row group", count],
  MAX_GROUP_VALUES: ["Values in a Parquet row group", count],
  MAX_FOLDER_DEPTH: ["Folders inside one another", count],
  MAX_SAMPLE_RATE: ["A sound file's sample rate", count],
  MAX_CLIP_SAMPLES: ["Samples in a clip, before and after resampling. Its file may be longer", count],
  MAX_AUDIO_BLOCKS: ["Chunks, tags or blocks of metadata in a sound file's header", count],
  MAX_TRANSCRIPT_LENGTH: ["Characters in a transcript, or bytes in its file", count],
  MAX_IMAGE_BYTES: ["An image file", bytes],
  MAX_IMAGE_PIXELS: ["Pixels in an image", count],
  MAX_IMAGE_SIDE: ["Pixels on one side of it", count],
  MAX_IMAGE_BLOCKS: ["Chunks of a PNG, or segments of a JPEG", count],
  MAX_JPEG_SCANS: ["Scans of a progressive JPEG", count],
  MAX_HELD_IMAGE_BYTES: ["All the images inside gzipped or UTF-16 rows, which stay in memory", bytes],
  FREE_UNPACKED_BYTES: ["What any gzip file or zip may unpack to", bytes],
  MAX_EXPANSION: ["Beyond that, its growth", (value) => `${value} times`],
  MAX_ZIP_ENTRIES: ["Entries in a zip", count],
  MAX_ZIP_DIRECTORY_BYTES: ["The list of those entries", bytes],
  MAX_TAR_ENTRIES: ["Entries in a `.nemo` archive", count],
  MAX_TAR_NAME_BYTES: ["The name and attributes of one", bytes],
  MAX_UNPACKED_TAR_BYTES: ["What a gzipped `.nemo` unpacks to. It is in memory whole", bytes],
  MAX_HEADER_BYTES: ["A safetensors header", bytes],
  MAX_HEADER_VALUES: ["Keys, values and items in that header", count],
  MAX_HEADER_DEPTH: ["Levels of nesting in that header", count],
  MAX_TENSORS: ["Tensors in a model", count],
  MAX_SHARDS: ["Shards of a model", count],
  MAX_PICKLE_BYTES: ["The list of tensors in a `.nemo`", bytes],
  MAX_PICKLE_STEPS: ["Pickle instructions in that list", count],
  MAX_CONFIG_BYTES: ["A model's or adapter's config, a shard index or a Hub's listing", bytes],
  MAX_LAYERS: ["Layers", count],
  MAX_HEADS: ["Attention heads", count],
  MAX_WIDTH: ["The width of a model or a head, and an adapter's rank", count],
  MAX_MLP_WIDTH: ["The width of an MLP", count],
  MAX_PARAMETERS: ["Parameters", count],
  MAX_GPUS: ["`--gpus`", count],
  MAX_POSITIONS: ["Positions in a model's context", count],
  MAX_PATCHES: ["Patches that an image tower cuts a picture into", count],
  MAX_NEMO_CONFIG_LENGTH: ["Characters in a NeMo config", count],
  MAX_SPEECH_MODEL: [
    "A speech model's sizes",
    ({ fftSize, mels, masks, subsampling, kernel, duration, symbols }) =>
      `FFT ${count(fftSize)}, ${mels} mel bins, ${count(masks)} masks, ${subsampling} times subsampling, ` +
      `kernel ${kernel}, duration ${duration}, ${count(symbols)} tokens a frame`,
  ],
  MAX_TEMPLATE_LENGTH: ["Characters in a chat template", count],
  MAX_TEMPLATE_RANGE: ["Items of a `range` in a template", count],
  MAX_TEMPLATE_DEPTH: ["Expressions and macro calls inside one another", count],
  MAX_TEMPLATE_WORK: ["Characters that a template handles for one chat", scaled],
  MAX_TEMPLATE_OUTPUT: ["Characters that it writes", scaled],
  MAX_VOCABULARY: ["Tokens in a vocabulary", count],
  MAX_BPE_VOCABULARY: ["Tokens in one that `runner tokenize` trains", count],
  MAX_BPE_WORD_BYTES: ["The distinct words that it trains on. Later ones are left out, not refused", bytes],
  MAX_PIECES: ["Pieces in a speech model's vocabulary", count],
  MAX_PIECE_LENGTH: ["Characters in one of those pieces", count],
  MAX_PIECES_FILE_BYTES: ["Its `tokenizer.model` or `tokenizer.json`", bytes],
  MAX_REPLACEMENT_BYTES: ["Bytes that one rule of its normalizer reads or writes", count],
  MAX_BATCH_TOKENS: ["Tokens in a micro-batch", count],
  MAX_BATCH_CELLS: ["Clips x encoder frames x labels in a transducer's micro-batch", count],
};

function row<Name extends keyof typeof limits>(name: Name): string[] {
  const [what, format] = ROWS[name];
  return [what, format(limits[name])];
}

export function limitsTable(): string {
  return table(["What", "At most"], (Object.keys(ROWS) as (keyof typeof limits)[]).map(row));
}
