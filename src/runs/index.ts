// What the runner and the playground may import from this folder. The package does not export it.

export type { RunOptions } from "./built-in.ts";
export {
  BUILT_IN_TEXT,
  DEMO,
  override,
  type Settings,
  stepsBetween,
  TASK_DEFAULTS,
  type TrainOptions,
} from "./config/config.ts";
export { GENERATE_SCHEMA, type GenerateOptions } from "./config/generate-schema.ts";
export {
  describeOptions,
  flagOf,
  givenOptions,
  type OptionInfo,
  optionName,
  optionsOf,
  parseOptions,
  snakeCase,
  TYPES,
} from "./config/options.ts";
export type { Reward } from "./config/reward-function.ts";
export { LOSS_TYPES, RUN_SCHEMA } from "./config/schema.ts";
export type { PretrainedTask, TrainingTask } from "./custom/definition.ts";
export { loadWeightsOn } from "./custom/load-weights.ts";
export { customTask } from "./custom/open.ts";
export { CUSTOM_SCHEMA } from "./custom/settings.ts";
export { localInputs, openInputs, openRunFiles } from "./data-files.ts";
export type { MonitorEvent, Reporter, RunPlan, TrainEvent } from "./events.ts";
export { EXPORT_SCHEMA, exportOn } from "./export.ts";
export { checkpointPath, checkpointSteps } from "./folder/checkpoints.ts";
export { modelFilesIn, portableName } from "./folder/copies.ts";
export { modelFolderOf, type RunRecord, readMetrics, readRunRecord, runMark } from "./folder/run-folder.ts";
export type { MarkedRow } from "./marked-row.ts";
export { isHigherBetter } from "./monitor/early-stopping.ts";
export { planOf, planOn, planWithoutData, rowOn } from "./plan.ts";
export {
  type Archive,
  basesNamedIn,
  inputsOutside,
  lacksRows,
  openArchive,
  packRun,
  unpackRun,
} from "./portable/archive.ts";
export { filesUnder, isCarried } from "./portable/input-names.ts";
export { resolveRun, runFolderOf } from "./resolve.ts";
export { recordedConfig, savedConfig } from "./resume/saved-config.ts";
export type { TaskSetup } from "./setup.ts";
export { compileShaders } from "./shaders.ts";
export { trainOn } from "./train.ts";
