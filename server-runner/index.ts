// "shadergrad/node": training and generation on the file system.

import {
  type LanguageModel,
  type LoadOptions,
  loadModelOn,
  type TrainEvent,
  type TrainOptions,
  trainOn,
} from "../src/internal.ts";
import { nodeHost } from "./host.ts";

export type {
  EvaluateOptions,
  GenerateOptions,
  LanguageModel,
  LoadOptions,
  Message,
  TrainEvent,
  TrainOptions,
} from "../src/internal.ts";

/** Trains while its events are read. Leaving the loop early stops the run, with a checkpoint. */
export function train(options: TrainOptions = {}): AsyncGenerator<TrainEvent> {
  return trainOn(nodeHost(), options);
}

export function loadModel(options: LoadOptions): Promise<LanguageModel> {
  return loadModelOn(nodeHost(), options);
}
