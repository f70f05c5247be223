// "shadergrad/node": training and generation on the file system.

import type { nn } from "../src/index.ts";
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
export type { EvaluateOptions, LanguageModel, LoadOptions } from "../src/inference/index.ts";
export type { GenerateOptions, PretrainedTask, TrainEvent, TrainingTask } from "../src/runs/index.ts";
export type { SpeechLoadOptions, SpeechModel } from "../src/speech/index.ts";

/** The runner's flags in camelCase. `task` may also be a task of your own. */
export type TrainOptions = Omit<Settings, "task"> & { task?: Settings["task"] | TrainingTask | PretrainedTask };

/** Trains while its events are read. Leaving the loop early stops the run, with a checkpoint. */
export async function* train({ task, ...options }: TrainOptions = {}): AsyncGenerator<TrainEvent> {
  yield* trainOn(nodeHost(), { ...options, task: task && typeof task === "object" ? customTask(task) : task });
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
