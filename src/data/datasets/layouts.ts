// Recognises the layouts in which fine-tuning data is published (TRL's, OpenAI's, Alpaca, ShareGPT, image captions),
// and reads each row as plain text or as a chat. An unusable row throws an InputError, to which the caller adds the
// file and line.

import { InputError } from "../../errors.ts";
import { isJsonObject } from "../../io/text.ts";
import { columnImages, likelyImageColumn, NO_IMAGES } from "../../vision/rows/columns.ts";
import { CAPTION_PROMPT, placeImages, withoutImages } from "../../vision/rows/parts.ts";
import type { ImageRef, Message, Variables } from "../chat/chat.ts";
import { fieldsOf, parseCell, readCell, STANDARD_ROLES, snakeCase, textOf } from "../chat/messages.ts";
import { asTurns, countPromptTurns, implicitPromptLength, joinTurns } from "../chat/turns.ts";
import { type Column, type Fields, isBlank, readColumns, readMapping } from "./columns.ts";

/**
 * A row that uses no chat template. SFT has one answer, and DPO the chosen and the rejected. Without a prompt, the
 * answer is a whole document.
 */
export interface PlainRow {
  prompt?: string;
  answers: string[];
}

/** A whole conversation for each answer. They share their first `promptTurns` messages, which get no loss. */
export interface ChatRow {
  chats: Message[][];
  promptTurns: number;
  variables: Variables;
  /** Those in the chats' `parts`, in order. */
  images?: ImageRef[];
}

type Cell = string | Message[];

const PROMPTS = ["prompt", "instruction", "question"] as const;
/** Some data has a role for each speaker's name, and would get a note for each. */
const MAX_NOTED_ROLES = 8;

export interface LayoutOptions {
  /** Whether the rows are preference pairs, for DPO. */
  pairs: boolean;
  columns?: Record<string, string>;
  systemPrompt?: string;
  /** Whether the model has a vision tower. */
  readsImages?: boolean;
  note(message: string): void;
}

/** What a row's reader knows of its file. */
export interface FileLayout {
  /** Whether the file is CSV or TSV. */
  inTable?: boolean;
  /** The keys of the file's first row. A later row that lacks its prompt or image is damaged, not of another layout. */
  firstKeys?: readonly string[];
}

export function layoutReader(options: LayoutOptions): (row: object, file?: FileLayout) => PlainRow | ChatRow {
  const { pairs, note } = options;
  const mapped = readMapping(options.columns ?? {});
  const ignoresImages = mapped.get("image") === NO_IMAGES && mapped.delete("image");
  const expectsImages = options.readsImages && !ignoresImages;
  const mappedKeys = new Set(mapped.values());

  return (row, file = {}) => {
    const result = readRow(row, file);
    const roles = new Set(STANDARD_ROLES);
    noteUnused(row, result, mappedKeys, note);
    const unused = expectsImages && !("images" in result) && likelyImageColumn(fieldsOf(row));
    if (unused) note(`The column "${unused}" is not shown to the model. For that, add \`columns: image=${unused}\`.`);
    for (const { role } of "chats" in result ? result.chats.flat() : []) {
      if (roles.has(role) || roles.size >= MAX_NOTED_ROLES) continue;
      roles.add(role);
      note(`The role ${JSON.stringify(role)} goes to the chat template as it is. Only "assistant" is trained on.`);
    }
    return result;
  };

  function readRow(row: object, { inTable, firstKeys = [] }: FileLayout): PlainRow | ChatRow {
    const { found, keys, fields, missingKey, missingColumn } = readColumns(row, mapped);
    const hasAnswerColumn = fields.completion !== undefined && !mappedKeys.has("label");
    const images = ignoresImages ? [] : columnImages(found, fields.image, mapped.has("image"));
    const fileHas = (...names: string[]): boolean => firstKeys.some((key) => names.includes(snakeCase(key)));
    // In KTO data, a false label marks a bad answer. Beside a caption, a label is the image's class instead.
    const hasRating = hasAnswerColumn || (found.label === false && !(images.length > 0 && fields.text));
    if (!pairs && hasRating && /^(false|0)$/i.test(String(found.label)))
      throw new InputError('"label" marks the answer as a bad one');
    // OpenAI's preference layout wraps the prompt's messages and tools.
    const input = parseCell(fields.input);
    const wrapped = isJsonObject(input) ? fieldsOf(input) : {};
    if (wrapped.messages) Object.assign(fields, { input: undefined, messages: wrapped.messages, tools: wrapped.tools });

    const cell = (column: Column): Cell | undefined =>
      isBlank(fields[column]) ? undefined : readCell(fields[column], column, inTable);
    const chat = (given: Message[][], promptTurns: number): ChatRow => {
      const placed = ignoresImages
        ? { chats: given.map(withoutImages), images }
        : placeImages(given, promptTurns, images);
      const read = chatRow(placed.chats, promptTurns, fields, options.systemPrompt);
      return placed.images.length > 0 ? { ...read, images: placed.images } : read;
    };

    // A column that the user mapped decides the layout.
    const isMapped = (...columns: Column[]): boolean => columns.some((column) => mapped.has(column));
    if (isMapped("instruction", "question") && !isMapped("prompt")) fields.prompt = undefined;
    if (isMapped("question") && !isMapped("instruction")) fields.instruction = undefined;
    // Conversational: a list of messages that ends with an answer.
    const conversation = isMapped("prompt", "instruction", "question", "completion", "text")
      ? undefined
      : cell("messages");
    if (typeof conversation === "string") throw new InputError('"messages" must be a list of messages');
    const answered = conversation?.at(-1)?.role === "assistant";
    const completion = pairs ? undefined : cell("completion");
    if (!pairs && conversation && !isMapped("chosen") && (answered || !(completion ?? fields.chosen)))
      return chat([conversation], 0);

    const hasAnswer = fields.completion !== undefined || fields.chosen !== undefined;
    const givenPrompt = (answered ? undefined : conversation) ?? readPrompt(fields, cell) ?? conversation;
    // Image and caption: the caption is the answer, and other columns are metadata unless the user mapped them.
    if (!pairs && images.length > 0 && (isMapped("text") || !hasAnswer)) {
      const captions = fields.text ?? (isMapped("text") ? undefined : (found.caption ?? found.captions));
      const hasSeveral = Array.isArray(captions) && typeof captions[0] === "string";
      if (hasSeveral && captions.length > 1) note("Of an image's captions, only the first is trained on.");
      fields.text = hasSeveral ? captions[0] : captions;
      const text = cell("text") ?? missingColumn(givenPrompt && fields.text === undefined ? "completion" : "text");
      if (typeof text !== "string") return chat([text], 0);
      const asked = asTurns((isMapped("prompt", "instruction", "question") && givenPrompt) || CAPTION_PROMPT, "user");
      return chat([[...asked, ...asTurns(text, "assistant")]], asked.length);
    }
    const isCaption = images.length > 0 && !PROMPTS.some((column) => keys.includes(mapped.get(column) ?? column));
    const isConversation = (column: Column): boolean =>
      asTurns(cell(column) ?? "", "assistant")[0].role !== "assistant";
    const prompt =
      givenPrompt ??
      (isCaption && !isConversation("chosen") && !isConversation("completion") ? CAPTION_PROMPT : undefined);
    if (prompt !== givenPrompt)
      note(`With no prompt column, the prompt is "${prompt}". Name one with \`columns: prompt=NAME\`.`);
    // Language modelling: a text with no prompt.
    if (!pairs && fields.text !== undefined && (isMapped("text") || (prompt === undefined && !hasAnswer))) {
      // A caption whose image is missing must not pass for a document.
      const imageKey =
        ["image", "images", "file_name"].find((name) => keys.includes(name)) ?? (fileHas("file_name") && "file_name");
      if (expectsImages && imageKey) {
        if (isBlank(found[imageKey])) missingKey(imageKey);
        throw new InputError(`"${imageKey}" names no image. For text alone, add \`columns: image=${NO_IMAGES}\``);
      }
      const text = cell("text") ?? missingColumn("text");
      return typeof text === "string" ? plain({ answers: [text] }) : chat([text], 0);
    }

    // A prompt with a completion, or with a preference pair.
    const usesChosen =
      pairs || (fields.chosen !== undefined && (fields.completion === undefined || isMapped("chosen")));
    const columns: Column[] = pairs ? ["chosen", "rejected"] : [usesChosen ? "chosen" : "completion"];
    const answers = columns.map((column) => cell(column) ?? missingColumn(column));
    if (usesChosen && !pairs) note("These rows are preference pairs, so SFT trains on the chosen answers.");
    const texts = answers.filter((answer) => typeof answer === "string");

    // A pair of texts with an implicit prompt, as in Anthropic's HH-RLHF.
    if (prompt === undefined && texts.length > 0) {
      const blank = PROMPTS.find((column) => keys.includes(column));
      if (blank || images.length > 0 || fileHas(...PROMPTS) || !usesChosen || texts.length < answers.length)
        missingColumn(blank ?? "prompt");
      note(
        "With no prompt column, the prompt is the prefix that chosen and rejected share. Name one with `columns: prompt=NAME`.",
      );
      const shared = implicitPromptLength(texts[0], texts[1] ?? textOf(fields.rejected) ?? "");
      return plain({ prompt: texts[0].slice(0, shared), answers: texts.map((text) => text.slice(shared)) });
    }
    if (typeof prompt === "string" && texts.length === answers.length && images.length === 0)
      return plain({ prompt, answers: texts });

    const history = readHistory(fields.history);
    const asked = [...history, ...asTurns(prompt || [], "user")];
    const replies = answers.map((answer) => asTurns(answer, "assistant"));
    const chats = replies.map((reply) => joinTurns(asked, reply));
    if (replies.some((reply) => reply[0].role !== "assistant")) return chat(chats, countPromptTurns(chats));
    if (asked.length === 0) missingColumn("prompt");
    return chat(chats, history.length > 0 && !usesChosen ? 0 : asked.length);

    function plain(result: PlainRow): PlainRow {
      if (options.systemPrompt || !isBlank(fields.system)) {
        note("Plain text has no place for a system prompt. To use the chat template, add `columns: question=prompt`.");
      }
      return result;
    }
  }
}

/** Warns of columns that look like part of the prompt, but that the row's layout does not use. */
function noteUnused(
  row: object,
  read: PlainRow | ChatRow,
  mappedKeys: ReadonlySet<string>,
  note: LayoutOptions["note"],
): void {
  const used =
    "chats" in read ? read.chats[0].map(({ content }) => content) : [`${read.prompt ?? ""}${read.answers[0]}`];
  const found = fieldsOf(row);
  for (const name of ["instruction", "question", "input", "context", "history"]) {
    const value = parseCell(found[name]);
    if (mappedKeys.has(name) || isBlank(value)) continue;
    const isUsed =
      typeof value === "string"
        ? used.some((text) => text.includes(value.trim()) || text.includes(value.replaceAll("<image>", "").trim()))
        : "chats" in read || !Array.isArray(value);
    if (!isUsed) note(`The column "${name}" is not trained on. To train on it, name it in \`columns\`.`);
  }
}

/** A `prompt` string stays a string, since it may be plain text. An instruction or a question is a user's turn. */
function readPrompt(fields: Fields, cell: (column: Column) => Cell | undefined): Cell | undefined {
  const prompt = cell("prompt");
  if (prompt !== undefined) return prompt;
  const parts = [cell("instruction") ?? cell("question"), cell("input")].filter((part) => part !== undefined);
  if (parts.length === 0) return textOf(fields.prompt);
  return parts.find((part) => typeof part !== "string") ?? [{ role: "user", content: parts.join("\n") }];
}

/** Alpaca's earlier turns, as [user, assistant] pairs. */
function readHistory(value: unknown): Message[] {
  const turns = isBlank(value) ? [] : parseCell(value);
  if (!Array.isArray(turns)) throw new InputError('"history" must be a list of [user, assistant] pairs');
  return turns.flatMap((turn) => {
    if (!Array.isArray(turn)) return asTurns(readCell(turn, "history"), "user");
    return ["user", "assistant"].map((role, i) => ({ role, content: textOf(turn[i]) ?? "" }));
  });
}

/** Checks the chats, and adds the system prompt and the template's variables. */
function chatRow(chats: Message[][], promptTurns: number, fields: Fields, systemPrompt?: string): ChatRow {
  for (const chat of chats) {
    const answers = chat.slice(Math.max(1, promptTurns)).filter(({ role }) => role === "assistant");
    if (answers.length === 0) throw new InputError("no assistant message follows the prompt");
    if (answers.some(({ content, tool_calls }) => !content.trim() && !tool_calls)) {
      throw new InputError("an assistant message is empty");
    }
  }
  const kwargs = isBlank(fields.chat_template_kwargs) ? {} : parseCell(fields.chat_template_kwargs);
  if (!isJsonObject(kwargs)) throw new InputError('"chat_template_kwargs" must be a JSON object');
  const tools = parseCell(fields.tools);
  if (!isBlank(tools) && !Array.isArray(tools)) throw new InputError('"tools" must be a JSON list');
  const variables = { ...(!isBlank(tools) && { tools }), ...fieldsOf(kwargs, []) };

  const content = isBlank(fields.system) ? systemPrompt : systemText(fields.system);
  const [{ role, content: own }] = chats[0];
  if (!content || (role === "system" && (own.trim() || chats[0][0].parts))) return { chats, promptTurns, variables };
  const replaced = role === "system" ? 1 : 0;
  return {
    chats: chats.map((chat) => [{ role: "system", content }, ...chat.slice(replaced)]),
    promptTurns: promptTurns + 1 - replaced,
    variables,
  };
}

/** A system prompt, like a message's content, may be typed parts. */
function systemText(value: unknown): string {
  return textOf(value) ?? asTurns(readCell({ role: "system", content: value }, "system"), "system")[0].content;
}
