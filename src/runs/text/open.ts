// Opens a run on text: its files, its model, its data and its task.

import { InputError } from "../../errors.ts";
import type { Device } from "../../gpu/device.ts";
import { CausalLM } from "../../hf/causal-lm.ts";
import { fingerprintOf } from "../../hf/fingerprint.ts";
import { withPromptForm } from "../../hf/generation-config.ts";
import { configOf, dropoutOf, type ModelSource, openModelSource, openTokenizer } from "../../hf/model-source.ts";
import { WITHOUT_TOWER } from "../../hf/peft.ts";
import type { Host } from "../../host.ts";
import { bytesSource } from "../../io/store.ts";
import { positionLimit } from "../../models/config.ts";
import type { ShownImage } from "../../models/vision.ts";
import {
  checkpointsLayers,
  presetRecipe,
  presetWarmup,
  type RunConfig,
  type Settings,
  type TextTask,
  withRate,
  withSeqLen,
} from "../config/config.ts";
import { openRunFiles } from "../data-files.ts";
import { type InputCopy, modelFilesIn, openFiles } from "../folder/copies.ts";
import { BASE_FOLDER, INPUTS_FOLDER } from "../folder/run-folder.ts";
import { decodeWithSpecials, type MarkedRow, markTargets } from "../marked-row.ts";
import { dateOf, type OpenOptions, type RunInputs, withSchedule } from "../setup.ts";
import { splitsAtEnd } from "../val-split.ts";
import { loraOf } from "./lora-options.ts";
import { hasPlaceholderData, PLACEHOLDER_LENGTH, placeholderData } from "./placeholder-rows.ts";
import type { Recipe } from "./recipe.ts";
import { recipeOf } from "./recipes.ts";
import { checkVocabulary, fitVocabulary } from "./vocabulary.ts";

type RunFiles = Awaited<ReturnType<typeof openRunFiles>>;

/** `options.source` is a model that is open already, and `options.files` the same of the data. */
export async function openText(
  host: Host,
  settings: Settings,
  options: OpenOptions & { readonly source?: ModelSource; readonly files?: RunFiles } = {},
  ownRecipe?: Recipe,
): Promise<RunInputs<CausalLM> & { readonly config: RunConfig; readonly source: ModelSource }> {
  const { store } = host;
  const { signal } = options;
  const recipe = ownRecipe ?? (await recipeOf(settings.task as TextTask));
  const files = options.files ?? (await openRunFiles(host, settings, options));
  const filesInRelease1 =
    settings.valSplit > 0 && splitsAtEnd(options.earlier) ? await files.trainInRelease1?.() : undefined;

  const opened = options.source ?? (await openModelSource(host, settings, options));
  const isPretrained = opened.origin !== undefined;
  const fitted = isPretrained
    ? checkVocabulary(opened, settings)
    : await fitVocabulary(opened, settings, [...files.train, ...files.validation], signal);
  const lora = loraOf(fitted, settings);
  const { rope, context, width } = configOf(fitted);
  const rated = withRate(settings, recipe.lr({ hasLora: lora !== undefined, isPretrained }));
  // A run that is continued keeps what it recorded, whatever the defaults are by now.
  const recorded = options.earlier?.config as { seq_len?: number; dropout?: number } | undefined;
  const seqLen = Math.min(recipe.seqLen(fitted), hasPlaceholderData(settings) ? PLACEHOLDER_LENGTH : Infinity);
  const config = {
    ...withSeqLen(rated, recorded?.seq_len ?? seqLen, positionLimit(configOf(fitted))),
    dropout:
      settings.dropout ?? recorded?.dropout ?? (["pretrain", "sft"].includes(settings.task) ? dropoutOf(fitted) : 0),
    gradCheckpoint: checkpointsLayers(settings),
  };

  const reading = {
    store,
    rowCache: host.rowCache,
    config,
    source: { ...fitted, lora },
    files,
    filesInRelease1,
    earlier: options.earlier,
    date: dateOf(options),
    signal,
  };
  const data = await (hasPlaceholderData(config) ? placeholderData(recipe, reading) : recipe.openData(reading));
  const { hasImages } = data;
  // Generation slides past the context, so the config must say how many positions the model has now seen.
  const seen = Math.max(data.longest, isPretrained || "max_position_embeddings" in opened.json ? context : 0);
  const json = rope ? { ...data.source.json, max_position_embeddings: seen } : data.source.json;
  const chat = data.form === "chat" || data.form === "mixed";
  const source = withPromptForm({ ...data.source, json }, { chat, systemPrompt: config.systemPrompt });
  if (settings.trainVision && !hasImages)
    throw new InputError("`trainVision` trains the vision tower, and this data has no images.");
  // A randomly initialized tower would show the decoder nothing.
  const trainsTower = settings.trainVision ?? (!isPretrained && hasImages);

  const notes = [...data.notes, ...files.notes];
  if (isPretrained && seen > context)
    notes.push(`Rows reach ${seen} tokens, past the model's context of ${context}, which is extended.`);
  if (isPretrained && settings.tokenizer)
    notes.push("The weights are already trained, so `tokenizer` must be the one that they know.");
  if (hasImages && settings.trainVision === undefined && (lora ? lora.excluded === WITHOUT_TOWER : !trainsTower))
    notes.push("The vision tower is frozen. To train it too, add `trainVision`.");

  const decoderSettings = {
    forward: { checkpoint: config.gradCheckpoint, dropout: config.dropout },
    hasDropout: config.dropout > 0 || (lora?.dropout ?? 0) > 0,
    hasImages,
  };
  const [trainData, valData] = [filesInRelease1 ?? files.train, files.validation].map((each) =>
    each.map((file) => file.rows ?? file),
  );
  const inputs = {
    config,
    source,
    task: recipe.task(config, decoderSettings, source),
    withCheckpointing: () => ({
      task: recipe.task(config, { ...decoderSettings, forward: { checkpoint: true, dropout: config.dropout } }, source),
    }),
    divisible: ["batchSize", "evalBatchSize"] as const,
    train: data.train,
    validation: data.validation,
    form: data.form,
    longestRow: data.longest,
    notes: [...notes, ...notesOnModel(config, source)],
    makeModel: (device: Device) =>
      new CausalLM(device, source, { seed: config.seed, trains: true, quantize: config.quantize, trainsTower }),
    fingerprint: () => fingerprintOf(source),
    markRow: (row: unknown) => markRow(recipe, source, row),
    dataFiles: { trainData, valData },
    copies: async () => copiesOf(host, source, config),
    sampledGroups: (rows: readonly unknown[]) => recipe.sampledGroups?.(rows, source) ?? [],
    sample:
      source.tokenizer &&
      (async (model: CausalLM, signal?: AbortSignal) =>
        (await import("./sample.ts")).sample(model, config, recipe, data.train, signal)),
  };
  const scheduled = withSchedule((await recipe.withReference?.(inputs, host, options)) ?? inputs, options, width);
  const isWarmupOpen = !options.earlier && (settings.warmupSteps ?? settings.warmupRatio) === undefined;
  if (!isWarmupOpen || !presetRecipe(settings)) return scheduled;
  // It is recorded in steps, so that a run which is extended keeps it.
  const warmupSteps = presetWarmup(scheduled.schedule.totalSteps);
  return { ...scheduled, config: { ...config, warmupSteps }, schedule: { ...scheduled.schedule, warmupSteps } };
}

function notesOnModel(config: RunConfig & { dropout: number }, source: ModelSource): string[] {
  const notes: string[] = [];
  const note = (applies: unknown, message: string): unknown => applies && notes.push(message);
  note(config.sampleEvery !== 0 && !source.tokenizer, "There is no tokenizer, so there will be no samples.");
  note(
    config.task !== "pretrain" && !source.origin,
    `${config.model} has no weights, so this run starts from random ones.`,
  );
  note(
    config.dropout > 0 && Number(source.json.attn_pdrop) > 0,
    "Dropout is on the residual branches only. transformers also has it on GPT-2's embeddings and attention weights.",
  );
  return notes;
}

function markRow(recipe: Recipe, source: ModelSource, row: unknown): MarkedRow {
  const { tokenizer } = source;
  const placeholder = configOf(source).vision?.ids.placeholder;
  const decode = (ids: Uint32Array): string =>
    tokenizer ? decodeWithSpecials(tokenizer, ids, placeholder) : `${ids.join(" ")} `;
  const shown = (row as { images?: readonly ShownImage[] }).images;
  const images = shown?.map(({ pixels }) => ({ side: Math.sqrt(pixels.length / 3), pixels }));
  return Object.entries(recipe.sequences(row)).map(([name, sequence]) => ({
    ...markTargets(name, sequence, decode),
    ...(images && { images }),
  }));
}

/** `model` may be a LoRA adapter, whose config names a base that is outside too. So the two are copied apart. */
function copiesOf(host: Host, source: ModelSource, { model, tokenizer, chatTemplate }: Settings): InputCopy[] {
  const { store } = host;
  const { origin, adapterOrigin } = source;
  const modelIn = (from: string): Pick<InputCopy, "from" | "files"> => ({
    from,
    files: async () => openFiles(store, from, await modelFilesIn(store, from)),
  });
  const oneFile = (entry: string, path: string): Pick<InputCopy, "entry" | "files"> => ({
    entry,
    files: async () => [[entry, await store.open(path)]],
  });
  const copies: InputCopy[] = [
    origin
      ? // Adapters look for their base in one place, which then holds the only copy.
        { key: "model", ...modelIn(origin), folder: source.lora && BASE_FOLDER }
      : { key: "model", from: model, ...oneFile("config.json", source.name) },
  ];
  if (adapterOrigin) copies.push({ key: "adapter", ...modelIn(adapterOrigin) });
  if (chatTemplate)
    copies.push({
      key: "chatTemplate",
      from: chatTemplate,
      folder: INPUTS_FOLDER,
      ...oneFile("chat_template.jinja", chatTemplate),
    });
  if (tokenizer) {
    const files: InputCopy["files"] = async () =>
      Object.entries((await openTokenizer(host, tokenizer)).files).map(([name, text]) => [
        name,
        bytesSource(name, new TextEncoder().encode(text)),
      ]);
    copies.push({ key: "tokenizer", from: tokenizer, files });
  }
  return copies;
}
