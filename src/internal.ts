// What the runner and the playground need beyond the public API. The package does not export this file, so
// anything here may change.

export { trainBpe } from "./data/bpe.ts";
export type { Message } from "./data/chat.ts";
export { hasChatTemplate } from "./data/chat.ts";
export { tokenizeSources } from "./data/corpus.ts";
export { readTexts } from "./data/documents.ts";
export { hash32 } from "./data/random.ts";
export type { Tokenizer } from "./data/tokenizer.ts";
export { GpuError, InputError } from "./errors.ts";
export { type ByteSource, type Content, checkRange, joinPath, type Store } from "./formats/store.ts";
export { isJsonObject, readText } from "./formats/text.ts";
export { chooseTokenDtype, writeTokenFile } from "./formats/token-file.ts";
export { PRESETS } from "./models/presets.ts";
export { checkpointSteps } from "./trainers/checkpoints.ts";
export { DEMO, override, type Settings, type TrainOptions } from "./trainers/config.ts";
export { openInputs } from "./trainers/datasets.ts";
export type { Progress, RunPlan, TrainEvent } from "./trainers/events.ts";
export { EXPORT_SCHEMA, exportOn } from "./trainers/export.ts";
export type { Host } from "./trainers/host.ts";
export { filesUnder } from "./trainers/inputs.ts";
export {
  EVALUATE_SCHEMA,
  type EvaluateOptions,
  generateText,
  type LanguageModel,
  LOAD_SCHEMA,
  type LoadOptions,
  loadModelOn,
  openTrained,
} from "./trainers/language-model.ts";
export { Model } from "./trainers/model.ts";
export { fingerprintOf, type ModelSource, openTokenizer } from "./trainers/model-source.ts";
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
export { type MarkedRow, planOn, rowOn } from "./trainers/plan.ts";
export { reporting, type Watch } from "./trainers/progress.ts";
export { savedConfig } from "./trainers/resume.ts";
export { modelFolderOf, readMetrics, readRunRecord } from "./trainers/run-folder.ts";
export { type Answer, answerLogProbs, sampleAnswers } from "./trainers/samples.ts";
export { GENERATE_SCHEMA, type GenerateOptions, RUN_SCHEMA } from "./trainers/schema.ts";
export { trainOn } from "./trainers/train.ts";
