// "shadergrad/node": training and generation on the file system.

import { loadWeights as loadFile, type nn } from "../src/index.ts";
import { type LanguageModel, type LoadOptions, loadModelOn } from "../src/inference/index.ts";
import {
  customTask,
  loadWeightsOn,
  type PretrainedTask,
  type TrainOptions as Settings,
  type TrainEvent,
  type TrainingTask,
  trainOn,
} from "../src/runs/index.ts";
import { loadSpeechModelOn, type SpeechLoadOptions, type SpeechModel } from "../src/speech/index.ts";
import { nodeHost } from "./host/host.ts";

export type { Message } from "../src/data/index.ts";
export type {
  EvaluateOptions,
  LanguageModel,
  LearnEvent,
  LearnOptions,
  LoadOptions,
  SaveOptions,
} from "../src/inference/index.ts";
export type { GenerateOptions, PretrainedTask, TrainEvent, TrainingTask } from "../src/runs/index.ts";
export type { SpeechLoadOptions, SpeechModel } from "../src/speech/index.ts";

/** The runner's flags in camelCase. `task` may also be a task of your own. */
export type TrainOptions = Omit<Settings, "task"> & { task?: Settings["task"] | TrainingTask | PretrainedTask };

/** Trains while its events are read. Leaving the loop early stops the run, with a checkpoint. */
export async function* train({ task, ...options }: TrainOptions = {}): AsyncGenerator<TrainEvent> {
  yield* trainOn(nodeHost(), { ...options, task: task && typeof task === "object" ? customTask(task) : task });
}

/** Like the `loadWeights` of "shadergrad", but also takes a path: a run folder, a folder in one, or a safetensors file. */
export function loadWeights(model: nn.Module, path: string | Blob | ArrayBuffer | Uint8Array): Promise<void> {
  return typeof path === "string" ? loadWeightsOn(nodeHost().store, model, path) : loadFile(model, path);
}

export function loadModel(options: LoadOptions): Promise<LanguageModel> {
  return loadModelOn(nodeHost(), options);
}

export function loadSpeechModel(options: SpeechLoadOptions): Promise<SpeechModel> {
  return loadSpeechModelOn(nodeHost(), options);
}
