// What a run tells its caller. Events are plain data, so they cross from a worker as they are.

import type { Preparing } from "../io/progress.ts";

/** What a run will take. The counts cover one pass over the training data. */
export interface RunPlan {
  rows: number;
  skippedRows: number;
  /** Rows that were truncated to fit `seqLen`. */
  truncatedRows: number;
  /** In fine-tuning: whether the rows go through the chat template. "mixed" means that only some do. */
  form?: "chat" | "plain" | "mixed";
  /** In fine-tuning: the most tokens in a row, in training or in validation. */
  longestRow?: number;
  tokens: number;
  /** The tokens that count in the loss. */
  scoredTokens: number;
  parameters: number;
  trainableParameters: number;
  /** The planned peak of GPU memory, on each GPU. */
  gpuBytes: number;
  totalSteps: number;
  gpus: number;
  /** On all GPUs together, in a full step and in the whole run. Where rows differ in length, these are means. */
  tokensPerStep: number;
  totalTokens: number;
  /** The weights that are trained, with the optimizer's state. */
  checkpointBytes: number;
}

/** A prompt of GRPO, with the completions that were sampled for it. */
export interface SampledGroup {
  prompt: string;
  completions: { text: string; reward: number; advantage: number }[];
}

export type TrainEvent =
  | Preparing
  /** `step` is the number of steps already done, which is above 0 when the run resumes. */
  | {
      type: "start";
      step: number;
      out: string;
      model: string;
      adapter: string;
      software: boolean;
      /** On a GPU: whether its tensor cores are in use and, if not, what would use them. */
      tensorCores?: string;
      plan: RunPlan;
      /** Set if the task's input is not tokens. Whatever is called tokens then counts these. */
      unit?: "row" | "frame";
    }
  /** Something that the user should read. */
  | { type: "note"; message: string }
  /** A step was submitted. It costs nothing, so it comes for every step. */
  | {
      type: "progress";
      step: number;
      /** @internal */
      paused?: true;
    }
  /** A logged step, with the line of metrics.jsonl. */
  | { type: "step"; step: number; metrics: Record<string, number>; secondsLeft: number }
  /** The evaluation before step 1. It has no checkpoint, so it is no "eval", and no line of metrics.jsonl. */
  | { type: "initial-eval"; step: number; metrics: Record<string, number> }
  | { type: "eval"; step: number; metrics: Record<string, number> }
  | { type: "sample"; step: number; prompt: string; text: string }
  /** After a logged step of GRPO: the first few of its groups. */
  | { type: "completions"; step: number; groups: SampledGroup[] }
  | { type: "checkpoint"; step: number; path: string }
  /** With `profile`: each kernel's time as a Markdown table, and the file of the trace. */
  | { type: "profile"; step: number; table: string; path: string }
  | {
      type: "end";
      status: "finished" | "stopped-early" | "cancelled" | "already-finished";
      step: number;
      seconds: number;
      /** The newest checkpoint. */
      checkpoint?: string;
      /** The exported model's folder, and its evaluation. */
      model?: string;
      metrics?: Record<string, number>;
      /** The evaluation before step 1, also if the run has been resumed since. */
      initialMetrics?: Record<string, number>;
    };

/** What `runner --serve` sends to its page. */
export type MonitorEvent =
  | TrainEvent
  /** Follows the start of a resumed run, with the lines of metrics.jsonl and the samples up to `step`. */
  | {
      type: "history";
      step: number;
      lines: Record<string, number>[];
      samples: Extract<TrainEvent, { type: "sample" }>[];
    }
  | { type: "failure"; message: string };

/** Receives a run's events, in order. TensorBoard, the terminal and the live page are reporters. */
export interface Reporter<Event = TrainEvent> {
  report(event: Event): void | Promise<void>;
}
