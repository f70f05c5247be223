// The table of limits, from the constants that enforce them.

import * as constants from "../../src/limits.ts";
import { table } from "./table.ts";

const limits = { ...constants };

const count = (value: number): string => value.toLocaleString("en");
const bytes = (value: number): string => (value % 2 ** 20 ? `${value / 1e6} MB` : `${count(value / 2 ** 20)} MiB`);

/** A limit without a row here is a type error. */
const ROWS: { [Name in keyof typeof limits]: [what: string, format: (value: (typeof limits)[Name]) => string] } = {
  MAX_TEXT_LENGTH: ["Characters in a row of data, or in a tokenizer", count],
  MAX_NESTING: ["Levels of nesting in a row or in YAML", count],
  MAX_GROUP_BYTES: ["A Parquet row group, unpacked. One is in memory at a time", bytes],
  MAX_CLIP_SAMPLES: ["Samples in a clip, before and after resampling. Its file may be longer", count],
  MAX_IMAGE_PIXELS: ["Pixels in an image", count],
  MAX_HELD_IMAGE_BYTES: ["All the images inside gzipped or UTF-16 rows, which stay in memory", bytes],
  FREE_UNPACKED_BYTES: ["What any gzip file or zip may unpack to", bytes],
  MAX_EXPANSION: ["Beyond that, its growth", (value) => `${value} times`],
  MAX_HEADER_BYTES: ["A safetensors header", bytes],
  MAX_CONFIG_BYTES: ["A config, a shard index or a Hub's listing", bytes],
  MAX_LAYERS: ["Layers", count],
  MAX_PARAMETERS: ["Parameters", count],
  MAX_GPUS: ["`--gpus`", count],
  MAX_VOCABULARY: ["Tokens in a vocabulary", count],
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
