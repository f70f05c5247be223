// Recognises the layouts in which fine-tuning data is published (TRL's, OpenAI's, Alpaca, ShareGPT, image captions),
// and reads each row as plain text or as a chat. An unusable row throws an InputError, to which the caller adds the
// file and line.

import { InputError } from "../../errors.ts";
import { isJsonObject } from "../../io/text.ts";
import { columnImages, likelyImageColumn, NO_IMAGES } from "../../vision/rows/columns.ts";
import { CAPTION_PROMPT, placeImages, withoutImages } from "../../vision/rows/parts.ts";
import type { ChatRow, Message, PlainRow, RowKind } from "../chat/conversation.ts";
import { fieldsOf, parseCell, readCell, STANDARD_ROLES, snakeCase, textOf } from "../chat/messages.ts";
import { REASONING_FIELDS } from "../chat/rewrites.ts";
import { asTurns, countPromptTurns, implicitPromptLength, joinTurns } from "../chat/turns.ts";
import {
  type Column,
  type Columns,
  Excluded,
  type Fields,
  isBlank,
  Refusal,
  readColumns,
  readMapping,
} from "./columns.ts";
import { LABEL_NAMES, labelOf, readLabel } from "./labels.ts";
import { excludingMark } from "./marks.ts";
import { choosePrompt, readAnswer } from "./prompts.ts";
import { isProse, refuseUnread } from "./unread.ts";

type Cell = string | Message[];

const PROMPTS = ["prompt", "instruction", "question"] as const;

export interface LayoutOptions {
  kind: RowKind;
  columns?: Record<string, string>;
  systemPrompt?: string;
  /** Reads a plain prompt and its answers as a chat. */
  chat?: boolean;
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
  const { kind, note } = options;
  const { mapped, dropped } = readMapping(options.columns ?? {}, kind);
  const isMapped = (...columns: string[]): boolean => columns.some((column) => mapped.has(column));
  const ignoresImages = dropped.has("image");
  const expectsImages = options.readsImages && !ignoresImages;
  const mappedKeys = new Set(mapped.values());

  /** The row or message without the fields that `columns: NAME=none` drops. */
  function withoutDropped<T extends object>(fields: T): T {
    const isKept = ([key]: [string, unknown]): boolean =>
      !dropped.has(snakeCase(key)) || mappedKeys.has(snakeCase(key)) || key === "role" || key === "content";
    return dropped.size > 0 ? (Object.fromEntries(Object.entries(fields).filter(isKept)) as T) : fields;
  }

  return (row, file = {}) => {
    const columns = readColumns(withoutDropped(row), mapped);
    const result = kind === "labelled" ? readLabelled(columns, file) : readRow(columns, file, kind);
    // Beside a prompt of GRPO, any column may be meant for the reward, unless the user named it as part of the prompt.
    const isInPrompt = ([key]: [string, unknown]): boolean => mappedKeys.has(key) && key !== mapped.get("completion");
    const meant =
      kind === "prompts" ? Object.fromEntries(Object.entries(columns.found).filter(isInPrompt)) : columns.found;
    refuseUnread(meant, result, mapped);
    const unused = expectsImages && !("images" in result) && likelyImageColumn(columns.found);
    if (unused) {
      const advice =
        `"${unused}" seems to hold an image. To show it to the model, add \`columns: image=${unused}\`. ` +
        `To leave it out, add \`columns: ${unused}=none\``;
      if (kind !== "prompts") throw new Refusal(`the column ${advice}`);
      note(`The column ${advice}.`);
    }
    const other = "chats" in result && result.chats[0].find(({ role }) => !STANDARD_ROLES.includes(role));
    if (other) note(`The role ${JSON.stringify(other.role)} is part of the prompt. Only "assistant" gives answers.`);
    return result;
  };

  /** As in TRL, a preference pair gives a good answer and a bad one. */
  function readLabelled(row: Columns, file: FileLayout): PlainRow | ChatRow {
    const { found, keys, fields, missingKey } = row;
    if ((fields.chosen ?? fields.rejected) !== undefined && !isMapped("label", "completion")) {
      note("These rows are preference pairs, so each gives two: chosen is labelled true, and rejected false.");
      return { ...readRow(row, file, "pairs"), labels: [true, false] };
    }
    const name = mapped.get("label") ?? LABEL_NAMES.find((name) => keys.includes(name)) ?? "label";
    if (isBlank(found[name])) missingKey(name);
    const labels = [readLabel(found[name], name)];
    return { ...readRow(row, file, "labelled"), labels };
  }

  /** Throws if the row is marked to be left out. */
  function checkMarks({ found, fields }: Columns, kind: RowKind, hasImages: boolean): void {
    // A column that is trained on is no mark. Beside a caption, a label is the image's class.
    const used = [...mappedKeys, ...(kind === "labelled" ? LABEL_NAMES : [])];
    const marks = { ...found, ...Object.fromEntries(used.map((key) => [key, undefined])) };
    if (hasImages && fields.text && fields.completion === undefined) marks.label = undefined;
    const label = labelOf(marks.label ?? marks.kto_tag);
    if (kind === "pairs" && label !== undefined && (fields.chosen ?? fields.rejected) === undefined)
      throw new InputError(
        'the row has a label, and no "chosen" and "rejected". To train on labelled answers, use kto',
      );
    const mark = excludingMark(marks, "row");
    const advice = kind === "sequences" && label === false ? ". To learn from bad answers too, use kto" : "";
    if (mark === "label" && kind !== "pairs") throw new InputError(`"label" marks the answer as a bad one${advice}`);
    if (mark) throw new Excluded(`"${mark}" keeps the row out of the loss${mark === "kto_tag" ? advice : ""}`);
    // A label such as 0 or "negative" may be a class.
    if (advice && (fields.completion ?? fields.messages) !== undefined)
      note('SFT leaves out a row only if its "label" is false. If other labels mark bad answers, use kto.');
  }

  function readRow(row: Columns, { inTable, firstKeys = [] }: FileLayout, kind: RowKind): PlainRow | ChatRow {
    const { found, keys, fields, missingKey, missingColumn } = row;
    const [pairs, isSft] = [kind === "pairs", kind === "sequences"];
    const images = ignoresImages ? [] : columnImages(found, fields.image, mapped.has("image"));
    const fileHas = (...names: string[]): boolean =>
      firstKeys.map(snakeCase).some((key) => names.includes(key) && !dropped.has(key));
    if (kind !== "prompts") checkMarks(row, kind, images.length > 0);
    // OpenAI's preference layout wraps the prompt's messages and tools.
    const input = parseCell(fields.input);
    const wrapped = isJsonObject(input) ? withoutDropped(fieldsOf(input)) : {};
    if (wrapped.messages && !fields.instruction && !fields.question)
      Object.assign(fields, { input: undefined, messages: wrapped.messages, tools: wrapped.tools ?? fields.tools });

    // Where the prompt's messages are saved as JSON text, an answer's are too.
    const isSaved = [fields.prompt, fields.messages].some(
      (saved) =>
        typeof saved === "string" && /^\s*\[\s*\{/.test(saved) && Array.isArray(readCell(saved, "prompt", inTable)),
    );
    const cell = (column: Column): Cell | undefined =>
      isBlank(fields[column]) ? undefined : readCell(fields[column], column, inTable || isSaved);
    const chat = (given: Message[][], promptTurns: number): ChatRow => {
      const placed = ignoresImages
        ? { chats: given.map(withoutImages), images }
        : placeImages(given, promptTurns, images);
      const read = chatRow(
        placed.chats.map((chat) => chat.map(withoutDropped)),
        promptTurns,
        fields,
        { ...options, kind },
      );
      return placed.images.length > 0 ? { ...read, images: placed.images } : read;
    };

    // A column that the user mapped decides the layout.
    if (isMapped("instruction", "question") && !isMapped("prompt")) fields.prompt = undefined;
    if (isMapped("question") && !isMapped("instruction")) fields.instruction = undefined;
    if (kind === "prompts") return promptAlone();
    // Conversational: a list of messages that ends with an answer.
    const conversation = isMapped("prompt", "instruction", "question", "completion", "text")
      ? undefined
      : cell("messages");
    if (typeof conversation === "string") throw new InputError('"messages" must be a list of messages');
    const answered = conversation?.at(-1)?.role === "assistant";
    const completion = pairs ? undefined : cell("completion");
    if (!pairs && conversation && !isMapped("chosen") && (answered || !(completion ?? fields.chosen)))
      return chat([conversation], isSft ? 0 : countPromptTurns([conversation]));

    const hasAnswer = fields.completion !== undefined || fields.chosen !== undefined;
    const givenPrompt = (answered ? undefined : conversation) ?? readPrompt(fields, cell) ?? conversation;
    // Image and caption: the caption is the answer, and other columns are metadata unless the user mapped them.
    if (isSft && images.length > 0 && (isMapped("text") || !hasAnswer)) {
      const captions = fields.text ?? (isMapped("text") ? undefined : (found.caption ?? found.captions));
      const asked = asTurns((isMapped("prompt", "instruction", "question") && givenPrompt) || CAPTION_PROMPT, "user");
      const listed = Array.isArray(captions) && typeof captions[0] === "string" ? captions : [captions];
      const texts = listed.filter((text) => !isBlank(text)).map((text) => readCell(text, "text", inTable));
      if (texts.length === 0) missingColumn(givenPrompt && captions === undefined ? "completion" : "text");
      if (typeof texts[0] !== "string") return chat([texts[0]], 0);
      return chat(
        texts.map((text) => [...asked, ...asTurns(text, "assistant")]),
        asked.length,
      );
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
    if (isSft && fields.text !== undefined && (isMapped("text") || (prompt === undefined && !hasAnswer))) {
      // A caption whose image is missing must not pass for a document.
      const imageKey =
        ["image", "images", "file_name"].find((name) => keys.includes(name)) ?? (fileHas("file_name") && "file_name");
      if (expectsImages && imageKey) {
        if (isBlank(found[imageKey])) missingKey(imageKey);
        throw new InputError(`"${imageKey}" names no image. For text alone, add \`columns: image=${NO_IMAGES}\``);
      }
      const text = cell("text") ?? missingColumn("text");
      if (typeof text !== "string") return chat([text], 0);
      if (options.systemPrompt)
        note("`systemPrompt` goes before prompts. Rows of `text` have none, and stay as they are.");
      return { answers: [text] };
    }

    // A prompt with a completion, or with a preference pair.
    const usesChosen =
      pairs || (isSft && fields.chosen !== undefined && (fields.completion === undefined || isMapped("chosen")));
    const columns: Column[] = pairs ? ["chosen", "rejected"] : [usesChosen ? "chosen" : "completion"];
    const answers = columns.map((column) => {
      const [given, answer] = [fields[column], cell(column) ?? missingColumn(column)];
      if (typeof given !== "string" || typeof answer === "string" || prompt === undefined) return answer;
      // A model may be taught to write messages as JSON. Such text is read as messages only if the prompt is saved in
      // the same way, if it repeats the prompt, or if it is one side of a pair in a table.
      const question = asTurns(prompt, "user").at(-1)?.content.trim();
      const repeats = answer.some(({ role, content }) => role === "user" && content.trim() === question);
      return isSaved || repeats || (inTable && usesChosen) ? answer : given;
    });
    if (usesChosen && !pairs) note("These rows are preference pairs, so SFT trains on the chosen answers.");
    const texts = answers.filter((answer) => typeof answer === "string");

    // A pair of texts with an implicit prompt, as in Anthropic's HH-RLHF.
    if (prompt === undefined && texts.length > 0) {
      const blank = PROMPTS.find((column) => keys.includes(column));
      if (blank || images.length > 0 || fileHas(...PROMPTS) || !usesChosen || texts.length < answers.length)
        missingColumn(blank ?? "prompt");
      if (options.chat)
        throw new Refusal("`chat` needs a prompt, and the row has none. Name it with `columns: prompt=NAME`");
      note(
        "With no prompt column, the prompt is the prefix that chosen and rejected share. Name one with `columns: prompt=NAME`.",
      );
      const shared = implicitPromptLength(texts[0], texts[1] ?? textOf(fields.rejected) ?? "");
      return {
        ...plain(
          texts[0].slice(0, shared),
          texts.map((text) => text.slice(shared)),
        ),
        isImplicit: true,
      };
    }
    if (typeof prompt === "string" && texts.length === answers.length && images.length === 0 && !options.chat)
      return plain(prompt, texts);

    const history = readHistory(fields.history);
    const asked = [...history, ...asTurns(prompt || [], "user")];
    const replies = answers.map((answer) => asTurns(answer, "assistant"));
    const chats = replies.map((reply) => joinTurns(asked, reply));
    if (replies.some((reply) => reply[0].role !== "assistant")) return chat(chats, countPromptTurns(chats));
    if (asked.length === 0) missingColumn("prompt");
    return chat(chats, history.length > 0 && isSft && !usesChosen ? 0 : asked.length);

    /** GRPO's layouts. An assistant's turn at the end of a chat is the answer, unless a column has one. */
    function promptAlone(): PlainRow | ChatRow {
      const column = choosePrompt(row, mapped, fileHas, note);
      const given = (column === "messages" ? cell(column) : readPrompt(fields, cell)) ?? missingColumn(column);
      const [answer, history] = [readAnswer(found, mapped, inTable), readHistory(fields.history)];
      if (typeof given === "string" && column === "messages")
        throw new InputError('"messages" must be a list of messages');
      if (typeof given === "string" && images.length === 0 && !options.chat) {
        if (history.length > 0 || !isBlank(fields.tools))
          note('Plain prompts have no place for "history" or "tools". To show those to the model, add `chat`.');
        return { ...plain(given, []), answer };
      }
      const turns = [...history, ...asTurns(given, "user")];
      const asked = turns.slice(0, turns.findLastIndex(({ role }) => role !== "assistant") + 1);
      const asks = ({ role, content, parts }: Message): unknown => role !== "system" && (content.trim() || parts);
      if (!asked.some(asks) && images.length === 0) throw new InputError("the messages ask nothing");
      const last = turns.slice(asked.length).at(-1)?.content;
      return { ...chat([asked], asked.length), answer: answer ?? (last || undefined) };
    }

    /** Plain text has no roles, so the system text comes first. */
    function plain(prompt: string, answers: string[]): PlainRow {
      const system = systemText(fields, options);
      return { prompt: system && !prompt.includes(system.trim()) ? `${system}\n\n${prompt}` : prompt, answers };
    }
  }
}

/** A `prompt` string stays a string, since it may be plain text. An instruction or a question is a user's turn. */
function readPrompt(fields: Fields, cell: (column: Column) => Cell | undefined): Cell | undefined {
  /** Beside other text, a string is text even if it holds messages: the task may be to summarize them. */
  const textIn = (column: Column): string[] => {
    const text = [cell(column), fields[column]].find((value) => typeof value === "string");
    return isBlank(text) ? [] : [text as string];
  };
  const prompt = cell("prompt");
  if (typeof prompt === "string") {
    // A prompt may end with a cue such as "Answer:", so its context comes first.
    const spaced = (text: string): string => ` ${text.trim().split(/\s+/).join(" ")} `;
    const isInPrompt = (text: string): boolean =>
      spaced(prompt).includes(isProse(text) ? spaced(text).trim() : spaced(text));
    const missing = (column: Column): string[] => textIn(column).filter((text) => !isInPrompt(text));
    return [...missing("context"), prompt, ...missing("input")].join("\n");
  }
  if (prompt !== undefined) return prompt;
  const columns = (["instruction", "question", "input", "context"] as const).filter((column) => cell(column));
  if (columns.length === 0) return textOf(fields.prompt);
  const turns = columns
    .map(cell)
    .find((part, i) => Array.isArray(part) && (columns.length === 1 || textIn(columns[i]).length === 0));
  return turns ?? [{ role: "user", content: [...new Set(columns.flatMap(textIn))].join("\n") }];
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

/** Adds the system text, the reasoning and the template's variables. */
function chatRow(given: Message[][], promptTurns: number, fields: Fields, options: LayoutOptions): ChatRow {
  const kwargs = isBlank(fields.chat_template_kwargs) ? {} : parseCell(fields.chat_template_kwargs);
  if (!isJsonObject(kwargs)) throw new InputError('"chat_template_kwargs" must be a JSON object');
  const tools = parseCell(fields.tools);
  if (!isBlank(tools) && !Array.isArray(tools)) throw new InputError('"tools" must be a JSON list');
  const variables = { ...(!isBlank(tools) && { tools }), ...fieldsOf(kwargs, []) };

  // A row's reasoning is that of its last answer. In a pair it could be either's.
  const hasOneAnswer = options.kind !== "pairs" && options.kind !== "prompts" && !fields.chosen;
  const reasoning = hasOneAnswer ? textOf(fields.reasoning) : undefined;
  const system = systemText(fields, options);
  const chats = given.map((chat) => withSystem(withReasoning(chat, reasoning), system, !isBlank(fields.system)));
  return { chats, promptTurns: promptTurns + chats[0].length - given[0].length, variables };
}

function withReasoning(chat: Message[], reasoning = ""): Message[] {
  const turn = chat.findLastIndex(({ role }) => role === "assistant");
  const last = chat[turn];
  if (!last || last.content.includes(reasoning.trim()) || REASONING_FIELDS.some((field) => last[field])) return chat;
  return chat.with(turn, { ...last, reasoning_content: reasoning });
}

/** A chat's own system message wins over `systemPrompt`, and follows the text of the row's column. */
function withSystem(chat: Message[], content: string | undefined, isColumn: boolean): Message[] {
  if (!content) return chat;
  const [first, ...rest] = chat;
  if (first.role !== "system") return [{ role: "system", content }, ...chat];
  if (first.parts || (first.content.trim() && (!isColumn || first.content.includes(content.trim())))) return chat;
  return [{ role: "system", content: first.content.trim() ? `${content}\n\n${first.content}` : content }, ...rest];
}

/** A system prompt, like a message's content, may be typed parts. */
function systemText({ system }: Fields, { systemPrompt }: LayoutOptions): string | undefined {
  if (isBlank(system)) return systemPrompt;
  return textOf(system) ?? asTurns(readCell({ role: "system", content: system }, "system"), "system")[0].content;
}
