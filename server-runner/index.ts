// "shadergrad/node": training and generation on the file system.

import type { nn } from "../src/index.ts";
import {
  type LanguageModel,
  type LoadOptions,
  loadModelOn,
  loadSpeechModelOn,
  loadWeightsOn,
  ownTask,
  type TrainOptions as Settings,
  type SpeechLoadOptions,
  type SpeechModel,
  type TrainEvent,
  type TrainingTask,
  trainOn,
} from "../src/internal.ts";
import { nodeHost } from "./host.ts";

export type {
  EvaluateOptions,
  GenerateOptions,
  LanguageModel,
  LoadOptions,
  Message,
  SpeechLoadOptions,
  SpeechModel,
  TrainEvent,
  TrainingTask,
} from "../src/internal.ts";

/** The runner's flags in camelCase. `task` may also be a task of your own. */
export type TrainOptions = Omit<Settings, "task"> & { task?: Settings["task"] | TrainingTask };

/** Trains while its events are read. Leaving the loop early stops the run, with a checkpoint. */
export async function* train({ task, ...options }: TrainOptions = {}): AsyncGenerator<TrainEvent> {
  yield* trainOn(nodeHost(), { ...options, task: task && typeof task === "object" ? ownTask(task) : task });
}

/** Gives a model of your own the weights that a run saved. `path` is a run folder, a folder in one, or a safetensors file. */
export function loadWeights(model: nn.Module, path: string): Promise<void> {
  return loadWeightsOn(nodeHost().store, model, path);
}

export function loadModel(options: LoadOptions): Promise<LanguageModel> {
  return loadModelOn(nodeHost(), options);
}

export function loadSpeechModel(options: SpeechLoadOptions): Promise<SpeechModel> {
  return loadSpeechModelOn(nodeHost(), options);
}
