// The settings with which a form starts. They follow what it starts from and what it learns from.

import type { TrainOptions } from "../../../../src/runs/index.ts";
import { DPO_DEMO } from "../../preferences/demo.ts";
import { isPuzzle, TOYS } from "../../toys/toys.ts";
import {
  ADAPTING,
  ADAPTING_WINDOW,
  CAPTIONING,
  COMPLETION_TOKENS,
  cadences,
  GRPO_DEMO,
  HALF_TRAINED_LR,
  KTO_DEMO,
  LORA_RANK,
  pretraining,
  type Task,
  VISION_PRESET,
} from "../stages.ts";

/** The parts of a form that its defaults follow. */
interface Choices {
  readonly task: Task;
  readonly origin: string;
  readonly model?: string;
  readonly parent?: { readonly lora: boolean; readonly options: TrainOptions };
  readonly toy?: keyof typeof TOYS;
  /** The size of the visitor's own data, if that is what it learns from. */
  readonly ownBytes?: number;
  readonly params: { readonly maxSteps?: string };
}

/** Of the user's own data, a tenth is held out for validation, but no more than this. */
const MOST_HELD_OUT_BYTES = 12_000;

export function defaultsOf({ task, toy, origin, model, parent, ownBytes, params }: Choices): TrainOptions {
  const own = ownBytes !== undefined;
  let options: TrainOptions = TOYS[toy ?? "reviews"].settings;
  if (task === "pretrain") options = pretraining(model ?? "");
  if (task === "dpo") options = DPO_DEMO;
  if (task === "kto") options = KTO_DEMO;
  if (task === "grpo") options = { ...GRPO_DEMO, ...(origin === "half-trained" && { lr: HALF_TRAINED_LR }) };
  if (own && task !== "pretrain") options = { ...options, seqLen: undefined, batchSize: 4 };
  if (model === VISION_PRESET && own) options = CAPTIONING;
  if (origin === "hub" || origin === "files" || parent?.lora) {
    options = { ...ADAPTING, loraR: parent?.lora ? undefined : LORA_RANK };
    if (task === "pretrain") options = { ...options, seqLen: ADAPTING_WINDOW };
  }
  // The base that had to be quantized for one stage would not fit unquantized in the next.
  if (parent?.lora) options = { ...options, quantize: parent.options.quantize };
  if (task === "grpo") {
    options = { ...options, maxCompletionLength: COMPLETION_TOKENS[isPuzzle(toy) ? toy : "own"], sampleEvery: 0 };
  }
  if (toy) options = { ...options, samplePrompt: TOYS[toy].prompt };
  if (own) {
    const valSplit = Number(Math.min(0.1, MOST_HELD_OUT_BYTES / ownBytes).toPrecision(1));
    options = { ...options, samplePrompt: "", valSplit };
  }
  const steps = Number(params.maxSteps);
  const length = Number.isSafeInteger(steps) && steps > 0 ? steps : (options.maxSteps ?? 500);
  return { tune: "off", ...options, ...cadences(length), ...(options.sampleEvery === 0 && { sampleEvery: 0 }) };
}
