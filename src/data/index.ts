// What the runner and the playground may import from this folder. The package does not export it.

export type { Message } from "./chat/chat.ts";
export { hasChatTemplate } from "./chat/chat.ts";
export { tokenizeSources } from "./datasets/corpus.ts";
export { readTexts } from "./datasets/documents.ts";
export type { Share } from "./datasets/examples.ts";
export { findFiles, findSplits } from "./datasets/files.ts";
export { layoutReader } from "./datasets/layouts.ts";
export { ROW_FILE } from "./datasets/splits.ts";
export { type EncodingJob, packBatches, type RowCache } from "./datasets/stored-rows.ts";
export { trainBpe } from "./tokenizers/bpe.ts";
export { tokenLabel } from "./tokenizers/token-labels.ts";
export type { Tokenizer } from "./tokenizers/tokenizer.ts";
