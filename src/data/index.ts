// What the runner and the playground may import from this folder. The package does not export it.

export type { Message } from "./chat/chat.ts";
export { hasChatTemplate } from "./chat/chat.ts";
export { tokenizeSources } from "./datasets/corpus.ts";
export { readTexts } from "./datasets/documents.ts";
export { findFiles, findSplits } from "./datasets/files.ts";
export { layoutReader } from "./datasets/layouts.ts";
export { trainBpe } from "./tokenizers/bpe.ts";
export { tokenLabel } from "./tokenizers/token-labels.ts";
export type { Tokenizer } from "./tokenizers/tokenizer.ts";
