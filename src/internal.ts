// What the runner and the playground need beyond the public API. The package does not export this file, so
// anything here may change.

export { trainBpe } from "./data/bpe.ts";
export { tokenizeSources } from "./data/corpus.ts";
export { readTexts } from "./data/documents.ts";
export type { Tokenizer } from "./data/tokenizer.ts";
export { GpuError, InputError } from "./errors.ts";
export { type ByteSource, type Content, checkRange, type Store } from "./formats/store.ts";
export { isJsonObject, readText } from "./formats/text.ts";
export { chooseTokenDtype, writeTokenFile } from "./formats/token-file.ts";
export { PRESETS } from "./models/presets.ts";
export {
  DEMO,
  GENERATE_SCHEMA,
  type GenerateOptions,
  override,
  RUN_SCHEMA,
  type TrainOptions,
} from "./trainers/config.ts";
export type { RunPlan, TrainEvent } from "./trainers/events.ts";
export type { Host } from "./trainers/host.ts";
export { openFiles } from "./trainers/job.ts";
export {
  EVALUATE_SCHEMA,
  type EvaluateOptions,
  type LanguageModel,
  LOAD_SCHEMA,
  type LoadOptions,
  loadModelOn,
} from "./trainers/language-model.ts";
export { openTokenizer } from "./trainers/model-source.ts";
export {
  describeOptions,
  flagOf,
  givenOptions,
  type OptionInfo,
  optionsOf,
  parseOptions,
  snakeCase,
  TYPES,
} from "./trainers/options.ts";
export { planOn, trainOn } from "./trainers/train.ts";
