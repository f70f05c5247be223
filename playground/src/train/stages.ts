// The stages of the pipeline, and the settings with which each starts.

import { DEMO, type TrainOptions } from "../../../src/runs/index.ts";
import { DPO_DEMO } from "../preferences/demo.ts";
import { TOYS } from "../toys/toys.ts";

/** The library's tasks that are a stage. Speech has a lesson instead. */
export type Task = "pretrain" | "sft" | "dpo" | "kto" | "grpo";

interface StageInfo {
  readonly label: string;
  /** What the model gains. */
  readonly gain: string;
  readonly heading: string;
  readonly lead: string;
  /** What the empty chart says. */
  readonly loss: string;
  /** The models that need no download, by their names in the address. The first that is there is the default. */
  readonly origins: Readonly<Record<string, string>>;
  /** The stage that usually follows. */
  readonly next?: Task;
  /** What a column of the user's own table can be: our name for it, and its label. */
  readonly columns: Readonly<Record<string, string>>;
  /** The data that needs no file, by its name in the address. The first is the default. */
  readonly data: Readonly<Record<string, string>>;
  /** The settings that are not folded away. */
  readonly plain: readonly string[];
  /** What the user's own data may look like. */
  readonly formats: string;
}

const [RANDOM, PRETRAINED] = ["Random weights", "Your pretrained model"];
const TUNED = { sft: "Your SFT model", starter: "The starter model", pretrain: PRETRAINED };
const PROMPT = { prompt: "Prompt", context: "Context", system: "System prompt" };

export const STAGES: Readonly<Record<Task, StageInfo>> = {
  pretrain: {
    label: "Pretrain",
    gain: "Learn the language",
    heading: "Train a language model in this tab",
    lead: "It starts from random weights and learns to predict the next byte. Nothing leaves your device.",
    loss: "The loss measures how surprised the model is by the next token. Watch it fall, step by step.",
    origins: { random: RANDOM },
    next: "sft",
    columns: {},
    data: { "moby-dick": "Moby-Dick" },
    plain: ["maxSteps", "lr"],
    formats: 'Text, token files, or JSON, CSV or Parquet with a "text" column',
  },
  sft: {
    label: "SFT",
    gain: "Learn a task",
    heading: "Teach it a task",
    lead: "Supervised fine-tuning shows the model prompts with their answers, and scores only the answers.",
    loss: "Here the loss is the model's surprise at the answers alone.",
    origins: { pretrain: PRETRAINED, starter: TUNED.starter, random: RANDOM },
    next: "dpo",
    columns: { ...PROMPT, completion: "Answer", reasoning: "Reasoning", messages: "Messages", image: "Image" },
    data: Object.fromEntries(Object.entries(TOYS).map(([name, { label }]) => [name, label])),
    plain: ["maxSteps", "lr", "loraR"],
    formats: "JSON, CSV or Parquet, with a prompt and a completion, or with messages. Or images with a metadata.jsonl",
  },
  dpo: {
    label: "DPO",
    gain: "Learn from pairs",
    heading: "Align it with your preferences",
    lead: "Direct preference optimization makes the better answer of each pair likelier, and the worse one rarer.",
    loss: "The loss starts at ln 2 = 0.693, where the model favours neither answer more than it did before.",
    origins: TUNED,
    columns: { ...PROMPT, chosen: "Chosen answer", rejected: "Rejected answer", image: "Image" },
    data: { samples: "The model's own samples" },
    plain: ["maxSteps", "lr", "beta"],
    formats: "JSON, CSV or Parquet, with a prompt, a chosen and a rejected answer",
  },
  kto: {
    label: "KTO",
    gain: "Learn from thumbs",
    heading: "Align it with thumbs up and down",
    lead: "Kahneman-Tversky optimization needs no pairs: it makes the answers that you liked likelier, and the others rarer.",
    loss: "The loss starts at 0.5, where no answer is likelier or rarer than it was before.",
    origins: TUNED,
    columns: { ...PROMPT, completion: "Answer", label: "Label" },
    data: { thumbs: "My thumbs up and down" },
    plain: ["maxSteps", "lr", "beta"],
    formats: "JSON, CSV or Parquet, with a prompt, a completion and a label that is true or false",
  },
  grpo: {
    label: "GRPO",
    gain: "Learn from rewards",
    heading: "Train it with a reward",
    lead: "Group relative policy optimization samples a group of answers to each prompt, and makes those that score higher likelier.",
    loss: "GRPO's loss stays near 0, so watch the reward. It is that of sampled answers, which are right less often than greedy ones.",
    origins: { "half-trained": "A half-trained sorting model", ...TUNED },
    columns: { ...PROMPT, answer: "Answer", messages: "Messages", image: "Image" },
    data: { sorting: TOYS.sorting.label, addition: TOYS.addition.label },
    plain: ["maxSteps", "lr", "maxCompletionLength"],
    formats: "JSON, CSV or Parquet, with a prompt, and an answer unless your code needs none",
  },
};

export const TASKS = Object.keys(STAGES) as Task[];

export function isStage(task: string): task is Task {
  return Object.hasOwn(STAGES, task);
}

/** Pretraining for a preset above nano, which only a real GPU gets through briskly. */
const LARGER: TrainOptions = { seqLen: 128, batchSize: 16, maxSteps: 1000, lr: 2e-3, warmupRatio: 0.1 };

export function pretraining(model: string): TrainOptions {
  return { ...DEMO, ...(model !== DEMO.model && LARGER) };
}

/** For a nano model and a dozen or so thumbs. Its samples answer the first thumb's prompt. */
export const KTO_DEMO: TrainOptions = { ...DPO_DEMO, maxSteps: 40, batchSize: 4, lr: 5e-4 };

/** For a nano model that is right now and then. The groups take the place of samples. */
export const GRPO_DEMO: TrainOptions = {
  maxSteps: 300,
  batchSize: 16,
  lr: 1e-4,
  // At 1, most groups hold no right answer.
  temperature: 0.6,
  schedule: "linear",
  adamBeta2: 0.95,
  seqLen: 64,
  sampleEvery: 0,
};
/** The half-trained model's rate. One that has little left to learn is set back by it. */
export const HALF_TRAINED_LR = 4e-4;
/** GRPO's `maxCompletionLength`. A toy's answer fits exactly, with its stop token. */
export const COMPLETION_TOKENS = { sorting: 6, addition: 16, own: 32 };

/** The one preset that reads images. */
export const VISION_PRESET = "vision-tiny";

/** With these settings it learns short captions from random weights. Samples are off, since they have no image. */
export const CAPTIONING: TrainOptions = {
  batchSize: 8,
  maxSteps: 250,
  lr: 2e-3,
  schedule: "linear",
  warmupRatio: 0.1,
  adamBeta2: 0.95,
  sampleEvery: 0,
};

/** For a real checkpoint, whose weights stay frozen. The rate is left to the library. */
export const ADAPTING: TrainOptions = { batchSize: 2, maxSteps: 100, sampleTokens: 40 };
export const LORA_RANK = 8;
/** Pretraining cuts its text into windows of this length. In fine-tuning, `seqLen` follows the longest row. */
export const ADAPTING_WINDOW = 256;

/** How often a run of this length reports. Each logged step waits for the GPU. */
export function cadences(steps: number): TrainOptions {
  const every = (times: number, least: number): number => Math.max(least, Math.ceil(steps / times));
  return {
    logEvery: every(400, Math.min(5, Math.ceil(steps / 100))),
    evalEvery: every(10, 10),
    sampleEvery: every(10, 10),
    saveEvery: every(20, 5),
  };
}
