// GRPO as a run: its prompts, its reward and its reference model. The algorithm is in trainers/tasks/grpo.ts.

import { continuationDecoder, type Tokenizer } from "../../data/tokenizers/tokenizer.ts";
import { InputError, RowError } from "../../errors.ts";
import { CausalLM } from "../../hf/causal-lm.ts";
import { configOf, type ModelSource, stopIdsOf } from "../../hf/model-source.ts";
import type { Decoder } from "../../models/decoder.ts";
import { type GrpoSettings, grpoTask, type Prompt } from "../../trainers/tasks/grpo.ts";
import type { RunConfig } from "../config/config.ts";
import type { SampledGroup } from "../events.ts";
import { checkRewardIsGiven } from "../reward.ts";
import { openRows } from "./example-rows.ts";
import { type DataContext, longestAllowed, type Recipe, type TextData, type TextInputs } from "./recipe.ts";

/** Without LoRA, the KL term needs a frozen copy of the initial weights beside each policy. */
const references = new WeakMap<Decoder, CausalLM>();

function referenceOf(policy: Decoder, source: ModelSource, { seed }: RunConfig): CausalLM {
  if (!references.has(policy)) references.set(policy, new CausalLM(policy.device, source, { seed }));
  return references.get(policy) as CausalLM;
}

export const GRPO: Recipe<Prompt> = {
  rows: "prompts",
  seqLen: longestAllowed,
  lr: ({ hasLora }) => (hasLora ? 1e-5 : 1e-6),
  openData,
  sequences: ({ prompt }) => ({ prompt: { ids: prompt, lossMask: new Uint8Array(prompt.length) } }),
  largestRow: (seqLen, images) => ({
    prompt: new Uint32Array(seqLen),
    stopIds: [],
    source: { prompt: "", row: {}, where: "" },
    images,
  }),

  task: (config, settings, source) =>
    grpoTask({
      ...config,
      ...settings,
      lossType: config.lossType as GrpoSettings["lossType"],
      stopIds: stopIdsOf(source),
      score: (row, ids, isTruncated) => scoreCompletion(config, source.tokenizer as Tokenizer, row, ids, isTruncated),
      referenceOf: source.lora ? undefined : (policy) => referenceOf(policy, source, config).decoder,
    }),

  async withReference(inputs) {
    const { source, config } = inputs;
    if (source.lora || config.beta === 0) return inputs;
    const precompute: TextInputs["precompute"] = async ({ model }, run, { signal }) => {
      if (run?.refusal)
        throw new InputError("The model that the run started from is gone or has changed, and the KL term needs it.");
      await model.device.ranks.together(() => referenceOf(model.module as Decoder, source, config).load(signal));
    };
    return { ...inputs, precompute };
  },

  sampledGroups: (rows, { tokenizer }) =>
    rows.map(
      ({ prompt, source, completions = [] }): SampledGroup => ({
        prompt: typeof source.prompt === "string" ? source.prompt : (tokenizer as Tokenizer).decode([...prompt]),
        completions: completions.map(({ text, reward, advantage }) => ({ text, reward, advantage })),
      }),
    ),
};

async function openData(context: DataContext): Promise<TextData<Prompt>> {
  const { reward, maxCompletionLength, beta } = context.config;
  if (!reward) {
    throw new InputError(
      "grpo needs `reward`: exact, which compares a completion with the row's answer, or a module or function that scores it.",
    );
  }

  const data = await openRows(GRPO, context);
  for (const rows of reward === "exact" ? [data.train, data.validation] : []) {
    for (let index = 0; rows && index < rows.length; index++) {
      const { answer, where } = (await rows.read(index)).source;
      if (answer?.trim()) continue;
      throw new InputError(
        `${where}: the row has no answer for \`reward: exact\` to compare with. Name its column with \`columns: answer=NAME\`.`,
      );
    }
  }
  const { rope, context: positions } = configOf(context.source);
  const longest = Math.min(data.longest + maxCompletionLength, rope ? Infinity : positions);
  const notes = [...data.notes];
  if (beta > 0 && context.source.adapterWeights)
    notes.push("The KL term's reference is the base model, without the adapter that this run starts from.");
  return { ...data, longest, notes };
}

export async function scoreCompletion(
  { reward }: RunConfig,
  tokenizer: Tokenizer,
  { prompt, source }: Prompt,
  ids: number[],
  isTruncated: boolean,
): Promise<{ text: string; reward: number }> {
  checkRewardIsGiven(reward);
  const decoder = continuationDecoder(tokenizer, prompt);
  const text = (isTruncated ? ids : ids.slice(0, -1)).map((id) => decoder.push(id)).join("") + decoder.flush();
  if (typeof reward !== "function") return { text, reward: Number(text.trim() === source.answer?.trim()) };

  const fail = (problem: string, cause?: unknown): never => {
    throw new RowError(`${source.where}: the reward ${problem}\nThe completion was ${JSON.stringify(text)}.`, {
      cause,
    });
  };
  let value: unknown;
  try {
    // Copies, so that a reward cannot change what is trained on, or what it is shown next.
    const own = structuredClone({ prompt: source.prompt, row: source.row, completionIds: ids });
    value = await reward({ ...own, completion: text });
  } catch (error) {
    fail(`failed: ${error instanceof Error ? error.message : error}`, error);
  }
  if (typeof value === "number" && Number.isFinite(Math.fround(value))) return { text, reward: value };
  return fail(`must be a finite number, not ${typeof value === "number" ? value : JSON.stringify(value)}.`);
}
