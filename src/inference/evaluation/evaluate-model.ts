// Evaluates a stored language model on any task, and has it answer the rows' prompts. The model is on the GPU only
// during the call, and never together with its reference.

import type { Tokenizer } from "../../data/tokenizers/tokenizer.ts";
import { InputError } from "../../errors.ts";
import { CausalLM } from "../../hf/causal-lm.ts";
import { promptFormOf } from "../../hf/generation-config.ts";
import { type ModelSource, stopIdsOf } from "../../hf/model-source.ts";
import type { Host } from "../../host.ts";
import { Checksum } from "../../io/checksum.ts";
import type { Watch } from "../../io/progress.ts";
import { GREEDY } from "../../models/sampling.ts";
import { resolveConfig, type Settings, type TextTask } from "../../runs/config/config.ts";
import { openValidation } from "../../runs/data-files.ts";
import { notesOnData } from "../../runs/plan.ts";
import { openText } from "../../runs/text/open.ts";
import { inGroups } from "../../trainers/data-loader.ts";
import type { Metrics } from "../../trainers/meter.ts";
import type { Prompt, PromptText } from "../../trainers/tasks/grpo.ts";
import { evaluate } from "../evaluate.ts";
import { evaluateText, type LoadOptions, openTrained } from "../language-model.ts";
import { findReference, ownRunOf, type Reference, settingsOfRun } from "./own-run.ts";

export interface Evaluating extends Watch {
  readonly names: Pick<LoadOptions, "model" | "adapter" | "otherBase" | "tokenizer" | "quantize">;
  /** Those of the data and the loss, if metrics are wanted. */
  readonly settings?: Partial<Settings> & { readonly task: TextTask };
  /** Only `refModel` is a reference, so that two models have the same. */
  readonly onlyGivenReference?: boolean;
  /** Greedy answers to the first `count` rows, which `settings.reward` scores. */
  readonly answers?: { readonly count: number; readonly settings: Partial<Settings> };
  onNote(message: string): void;
}

export interface ScoredAnswer {
  /** The row's file and line. */
  readonly where: string;
  readonly prompt: PromptText;
  readonly text: string;
  readonly reward?: number;
}

export interface Evaluated {
  readonly metrics: Metrics;
  readonly answers: readonly ScoredAnswer[];
  /** Hashes of what decides a row's tokens: the tokenizer, and the form of the prompts. */
  readonly tokenizer: string;
  readonly form: string;
}

type Inputs = Awaited<ReturnType<typeof openText>>;

export async function evaluateModel(host: Host, options: Evaluating): Promise<Evaluated> {
  const { names, settings, answers, signal, onProgress, onNote } = options;
  const watch = { signal, onProgress };
  const source = await openTrained(host, names, watch);
  const isAlignment = settings && settings.task !== "pretrain" && settings.task !== "sft";
  const { inputs, reference } = isAlignment ? await openAlignment(host, source, settings, options) : {};
  const prompts = answers && (await openPrompts(host, source, answers.settings, options));

  const device = await host.openDevice();
  try {
    const model = new CausalLM(device, source, { quantize: names.quantize });
    const scoreReference = async (): Promise<void> =>
      inputs?.precompute?.({ ...inputs, options: inputs, model, device }, undefined, watch);
    if (reference?.model) await scoreReference();
    await model.load(signal);
    if (reference && !reference.model) await scoreReference();

    let metrics: Metrics = {};
    if (inputs) metrics = await evaluateAlignment(model, inputs, reference, signal);
    else if (settings)
      metrics = await evaluateText(
        host,
        model,
        { ...settings, task: settings.task as "pretrain" | "sft", signal },
        onNote,
      );
    const { chat = promptFormOf(source).chat, systemPrompt = promptFormOf(source).systemPrompt } = settings ?? {};
    return {
      metrics,
      answers: prompts ? await answer(model, prompts, answers.count, Boolean(answers.settings.reward), watch) : [],
      tokenizer: hashOf(source.tokenizer),
      form: JSON.stringify([Boolean(chat), systemPrompt ?? ""]),
    };
  } finally {
    device.destroy();
  }
}

/** The parts of tokenizer.json that divide a text, however the file is laid out. */
function hashOf(tokenizer: Tokenizer | undefined): string {
  const { model, normalizer, pre_tokenizer } = JSON.parse(tokenizer?.files["tokenizer.json"] ?? "{}");
  const merges = model?.merges?.map((merge: string | string[]) => [merge].flat().join(" "));
  return new Checksum().update(JSON.stringify([model?.vocab, merges, normalizer?.type, pre_tokenizer?.type])).hex();
}

/** Opens the rows as a run's training data, in their order, and in the form that the model was trained on. */
async function openRows(host: Host, source: ModelSource, given: Partial<Settings>, watch: Watch): Promise<Inputs> {
  const { valData = [], datasetTestSplit: _, ...settings } = given;
  const { chat, systemPrompt } = given.chat === false ? given : promptFormOf(source);
  const form = { ...(chat && { chat }), ...(systemPrompt && { systemPrompt }) };
  const config = resolveConfig({
    ...form,
    ...settings,
    model: source.name,
    trainData: valData,
    shuffle: false,
    epochs: 1,
  });
  const files = { train: await openValidation(host, valData, given, watch.signal), validation: [], notes: [] };
  return openText(host, config, { ...watch, source, files });
}

async function openAlignment(
  host: Host,
  source: ModelSource,
  given: Partial<Settings>,
  { onlyGivenReference, onNote, signal, onProgress }: Evaluating,
): Promise<{ inputs?: Inputs; reference?: Reference }> {
  const watch = { signal, onProgress };
  const run = onlyGivenReference ? undefined : await ownRunOf(host, source);
  const settings = { ...(run && settingsOfRun(run, given)), ...given };
  let reference: Reference | undefined;
  if (settings.task !== "grpo" && !["simpo", "orpo"].includes(settings.lossType ?? "")) {
    if (given.refModel) reference = { model: given.refModel, words: given.refModel };
    else if (!onlyGivenReference) reference = await findReference(host, source, run, watch);
    onNote(
      reference
        ? `The reference is ${reference.words}.`
        : "There is no reference model, so there are log-probabilities, but no loss or rewards. Give one with `refModel`.",
    );
  }
  const refModel = reference?.model;
  const inputs = await openRows(host, source, { ...settings, ...(refModel && { refModel }) }, watch);
  for (const note of notesOnData(inputs)) onNote(note);
  return { inputs, reference };
}

async function evaluateAlignment(
  model: CausalLM,
  { task, train: data, config, precompute }: Inputs,
  reference: Reference | undefined,
  signal?: AbortSignal,
): Promise<Metrics> {
  const all = await evaluate(model, task, data, { batchSize: config.batchSize, signal });
  const only = (names: RegExp): Metrics => Object.fromEntries(Object.entries(all).filter(([name]) => names.test(name)));
  let metrics = all;
  // GRPO's loss is about 0 whatever the model does.
  if (config.task === "grpo") metrics = only(/reward|completions/);
  else if (precompute && !reference) {
    metrics = only(/logps/);
    // With a reference of 0, the rewards are in the order of the log-probabilities.
    if (config.task === "dpo") metrics["eval_logps/accuracies"] = all["eval_rewards/accuracies"];
  }
  const counts = { eval_skipped_rows: data.skipped.count, eval_truncated_rows: data.truncated ?? 0 };
  return { ...metrics, eval_rows: data.length, ...counts };
}

/** The rows as GRPO reads them. Unless they are to be scored, rows without prompts just get no answers. */
async function openPrompts(
  host: Host,
  source: ModelSource,
  settings: Partial<Settings>,
  { settings: withMetrics, onNote, signal, onProgress }: Evaluating,
): Promise<Inputs | undefined> {
  const named = Object.entries(settings.columns ?? {}).filter(([ours]) => !/chosen|rejected|label/i.test(ours));
  const asPrompts = { task: "grpo" as const, columns: Object.fromEntries(named), reward: settings.reward ?? (() => 0) };
  try {
    const inputs = await openRows(host, source, { ...settings, ...asPrompts }, { signal, onProgress });
    if (settings.reward || !withMetrics) for (const note of notesOnData(inputs)) onNote(note);
    return inputs;
  } catch (error) {
    if (!(error instanceof InputError) || settings.reward || !withMetrics) throw error;
    onNote(`No prompts could be read, so there are no answers. ${error.message}`);
  }
}

async function answer(
  { decoder }: CausalLM,
  { train: data, config, source }: Inputs,
  count: number,
  isScored: boolean,
  { signal, onProgress }: Watch,
): Promise<ScoredAnswer[]> {
  const { sampleGroups } = await import("../../models/generator.ts");
  const { scoreCompletion } = await import("../../runs/text/grpo.ts");
  const total = Math.min(count, data.length);
  const sampling = { ...GREEDY, count: 1, maxNewTokens: config.maxCompletionLength, signal };
  const answers: ScoredAnswer[] = [];
  for (const indices of inGroups([...Array(total).keys()], config.batchSize)) {
    const rows = (await Promise.all(indices.map((index) => data.read(index)))) as Prompt[];
    const starts = rows.map(({ prompt, images, stopIds }) => ({
      prompt: [...prompt],
      images,
      seed: 0,
      stopIds: [...stopIdsOf(source), ...stopIds],
    }));
    const groups = await sampleGroups(decoder, starts, sampling);
    signal?.throwIfAborted();
    for (const [place, [ids]] of groups.entries()) {
      const isTruncated = !starts[place].stopIds.includes(ids[ids.length - 1]);
      const { text, reward } = await scoreCompletion(
        config,
        source.tokenizer as Tokenizer,
        rows[place],
        ids,
        isTruncated,
      );
      const { where, prompt } = rows[place].source;
      answers.push({ where, prompt, text, ...(isScored && { reward }) });
    }
    onProgress?.({ what: "Generating answers", done: answers.length, total });
  }
  return answers;
}
