// What the runner and the playground need beyond the public API. The package does not export this file, so
// anything here may change.

export { takingTurns } from "./autograd/compile.ts";
export { record } from "./autograd/tensor.ts";
export { trainBpe } from "./data/bpe.ts";
export type { Message } from "./data/chat.ts";
export { hasChatTemplate } from "./data/chat.ts";
export { tokenizeSources } from "./data/corpus.ts";
export { readTexts } from "./data/documents.ts";
export { findFiles } from "./data/files.ts";
export { likelyImageColumn } from "./data/images/columns.ts";
export { isImageName } from "./data/images/names.ts";
export { CAPTION_PROMPT } from "./data/images/parts.ts";
export { loadPixels } from "./data/images/pixels.ts";
export { layoutReader } from "./data/layouts.ts";
export { hash32 } from "./data/random.ts";
export { divideFolder } from "./data/splits.ts";
export { tokenLabel } from "./data/token-labels.ts";
export type { Tokenizer } from "./data/tokenizer.ts";
export { GpuError, InputError } from "./errors.ts";
export { MemoryStore } from "./formats/memory-store.ts";
export { readRecords } from "./formats/records.ts";
export {
  type ByteSource,
  blobSource,
  bytesSource,
  type Content,
  checkRange,
  joinPath,
  readChunks,
  type Store,
} from "./formats/store.ts";
export { type BoardEvent, eventFileHeader, eventRecord, readEvents } from "./formats/tensorboard.ts";
export { isJsonObject, readText } from "./formats/text.ts";
export { chooseTokenDtype, writeTokenFile } from "./formats/token-file.ts";
export { openZip, writeZip, type ZipEntry } from "./formats/zip.ts";
export { bytesOf, type Collective, loneRank } from "./gpu/collective.ts";
export { isOnAllRanks, onAllRanks, Ranks, StoppedElsewhere } from "./gpu/ranks.ts";
export { MAX_CONFIG_LENGTH } from "./limits.ts";
export { attentionMaps, logitsAfter, tokenLogProbs } from "./models/inspect.ts";
export { PRESETS } from "./models/presets.ts";
export { type Archive, basesNamedIn, inputsOutside, openArchive, packRun, unpackRun } from "./trainers/archive.ts";
export { checkpointPath, checkpointSteps } from "./trainers/checkpoints.ts";
export { BUILT_IN_TEXT, DEMO, override, type Settings, SPEECH_DEFAULTS, type TrainOptions } from "./trainers/config.ts";
export { modelFilesIn, portableName } from "./trainers/copies.ts";
export { openInputs } from "./trainers/datasets.ts";
export type { MonitorEvent, Progress, RunPlan, TrainEvent } from "./trainers/events.ts";
export { EXPORT_SCHEMA, exportOn } from "./trainers/export.ts";
export type { Host, RunLog } from "./trainers/host.ts";
export { filesUnder, isCarried } from "./trainers/inputs.ts";
export type { JobKind } from "./trainers/job.ts";
export type { RunOptions } from "./trainers/kinds.ts";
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
export { configOf, isFetched, type ModelSource, openModelSource, openTokenizer } from "./trainers/model-source.ts";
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
export type { TrainingTask } from "./trainers/own/definition.ts";
export { ownTask } from "./trainers/own/kind.ts";
export { OWN_SCHEMA } from "./trainers/own/settings.ts";
export { loadWeightsOn } from "./trainers/own/weights.ts";
export { type MarkedRow, planOf, planOn, planWithoutData, rowOn } from "./trainers/plan.ts";
export { reporting, type Watch } from "./trainers/progress.ts";
export { jobMark, locateRun, recordedConfig, runFolderOf, savedConfig } from "./trainers/resume.ts";
export { modelFolderOf, type RunRecord, readMetrics, readRunRecord } from "./trainers/run-folder.ts";
export { type Answer, answerLogProbs, sampleAnswers } from "./trainers/samples.ts";
export { GENERATE_SCHEMA, type GenerateOptions, RUN_SCHEMA } from "./trainers/schema.ts";
export { profileStep, type StepChoice, withScratchLearner } from "./trainers/scratch-step.ts";
export {
  loadSpeechModelOn,
  openRecognizer,
  openRecording,
  SPEECH_LOAD_SCHEMA,
  type SpeechLoadOptions,
  type SpeechModel,
  TRANSCRIBE_SCHEMA,
} from "./trainers/speech/speech-model.ts";
export { type BenchReport, benchOn } from "./trainers/speed/suite.ts";
export { benchTable, markdownOf } from "./trainers/speed/tables.ts";
export { type StepGraph, type StepNode, stepGraph } from "./trainers/step-graph.ts";
export { trainOn } from "./trainers/train.ts";

/** A page that reads no YAML must not load the parser. */
export const loadYamlReader = (): Promise<typeof import("./formats/yaml.ts")> => import("./formats/yaml.ts");
export { logMel } from "./data/speech/mel.ts";
export type { SpeechConfig } from "./formats/speech-config.ts";
export { writeWav } from "./formats/wav.ts";
export { GreedyDecoder } from "./models/speech/greedy.ts";
export { speechPreset } from "./models/speech/presets.ts";
