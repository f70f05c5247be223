// In the worker: how a model was prompted in training, so that the page can prompt it in the same way.

import { hasChatTemplate, layoutReader } from "../../../src/data/index.ts";
import type { ModelSource } from "../../../src/hf/index.ts";
import { promptFormOf, withPromptForm } from "../../../src/inference/index.ts";
import { readRecords, type Store } from "../../../src/io/index.ts";
import { openRunFiles, type RunRecord, readRunRecord, type Settings, savedConfig } from "../../../src/runs/index.ts";

export interface Training {
  /** Its prompts went through the chat template. */
  readonly chat: boolean;
  readonly systemPrompt: string;
  /** Some of those prompts, if its run still has its data. */
  readonly prompts: readonly string[];
  /** Those rows are chats, and none has a second question. */
  readonly isSingleTurn: boolean;
}

type Row = ReturnType<ReturnType<typeof layoutReader>>;

const FIRST_ROWS = 64;
const ROW_KINDS = { sft: "sequences", dpo: "pairs", kto: "labelled", grpo: "prompts" } as const;

/** A model from elsewhere is a chat model if it has a chat template. */
export function trainingOf(source: ModelSource & { readonly training?: Training }): Training {
  const hasTemplate = source.tokenizer !== undefined && hasChatTemplate(source.tokenizer);
  const { chat = hasTemplate, systemPrompt = "" } = promptFormOf(source);
  return source.training ?? { chat, systemPrompt, prompts: [], isSingleTurn: false };
}

/** Adds what the model's run knows. The weights of release 0.1 do not state their prompt form, but its rows show it. */
export async function withTraining(store: Store, source: ModelSource): Promise<ModelSource & { training: Training }> {
  const [, run] = /^(\/runs\/[^/]+)\/(final|checkpoint-\d+)$/.exec(source.adapterOrigin ?? source.origin ?? "") ?? [];
  const record = run ? await readRunRecord(store, run) : undefined;
  if (!record || record.own_task) return { ...source, training: trainingOf(source) };

  const config = savedConfig(record, run);
  const rows = await firstRows(store, config, record).catch((): Row[] => []);
  const chats = rows.flatMap((row) => ("chats" in row ? [row.chats[0]] : []));
  const isKnown = rows.length > 0 || config.task === "pretrain";
  const { chat = isKnown ? chats.length > 0 : trainingOf(source).chat } = promptFormOf(source);
  const systemPrompt = (chat && config.systemPrompt) || "";
  const prompts = [...new Set(rows.flatMap((row) => promptOf(row) || []))];
  const isSingleTurn =
    chats.length > 0 && chats.every((messages) => messages.filter(({ role }) => role === "user").length === 1);
  return { ...withPromptForm(source, { chat, systemPrompt }), training: { chat, systemPrompt, prompts, isSingleTurn } };
}

/** Only from the store: it never downloads. */
async function firstRows(store: Store, config: Settings, earlier: RunRecord): Promise<Row[]> {
  if (!Object.hasOwn(ROW_KINDS, config.task)) return [];
  const { columns, systemPrompt, chat } = config;
  const kind = ROW_KINDS[config.task as keyof typeof ROW_KINDS];
  const read = layoutReader({ kind, columns, systemPrompt, chat, note() {} });
  const { train } = await openRunFiles({ store }, config, { earlier });
  const rows: Row[] = [];
  for await (const { value, inTable } of readRecords(train[0], () => {})) {
    try {
      if (rows.push(read(value, { inTable })) === FIRST_ROWS) break;
    } catch {} // Training skipped that row too.
  }
  return rows;
}

/** What a visitor would type for it. A question about an image makes no sense alone. */
function promptOf(row: Row): string | undefined {
  if (!("chats" in row)) return row.prompt;
  return row.images ? undefined : row.chats[0].find(({ role }) => role === "user")?.content;
}
