// Writes a speech model as a Hugging Face folder, which transformers loads and which we read back without loss.

import type { FolderContent } from "../io/folders.ts";
import { type TensorToWrite, writeSafetensors } from "../io/safetensors.ts";
import { WEIGHTS_FILE } from "../io/weight-files.ts";
import type { SpeechConfig } from "./model/config.ts";
import { parakeetConfigFiles } from "./model/parakeet-config.ts";
import type { Vocabulary } from "./tokenizer/vocabulary.ts";

const TORCH_TYPES = { F32: "float32", F16: "float16", BF16: "bfloat16" };

/** The tensors have transformers' names. */
export function speechFolder(
  config: SpeechConfig,
  vocabulary: Vocabulary,
  tensors: readonly TensorToWrite[],
): FolderContent {
  return {
    ...parakeetConfigFiles(config, TORCH_TYPES[tensors[0].dtype]),
    ...vocabulary.hubFiles(config.tdt ? "blank" : "pad"),
    [WEIGHTS_FILE]: writeSafetensors(withBatchCounts(tensors)),
  };
}

/** PyTorch's batch norm saves a count of batches, which nothing uses here. transformers reports it if it is missing. */
function withBatchCounts(tensors: readonly TensorToWrite[]): TensorToWrite[] {
  async function* chunks(): AsyncIterable<Float32Array> {
    yield new Float32Array(1);
  }
  const counts = tensors
    .filter(({ name }) => name.endsWith(".running_var"))
    .map(({ name, dtype }) => ({ name: name.replace(/\w+$/, "num_batches_tracked"), shape: [], dtype, chunks }));
  return [...tensors, ...counts];
}

export function isBatchCount(name: string): boolean {
  return name.endsWith(".num_batches_tracked");
}
