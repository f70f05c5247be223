// Recognises the layouts in which fine-tuning data is published, and reads each row as plain text or as a chat.
// An unusable row is an InputError whose message is a clause, to which the caller adds the place.

import { InputError } from "../../errors.ts";
import { isJsonObject } from "../../io/text.ts";
import { columnImages, likelyImageColumn, NO_IMAGES } from "../../vision/rows/columns.ts";
import { CAPTION_PROMPT, placeImages, withoutImages } from "../../vision/rows/parts.ts";
import type { ImageRef, Message, Variables } from "../chat/chat.ts";
import { fieldsOf, OUR_ROLES, plainKey, readCell, textOf, unpacked } from "../chat/messages.ts";
import { asTurns, joinTurns, sharedText, sharedTurns } from "../chat/turns.ts";

/** One answer for SFT; the chosen and the rejected for DPO. Without a prompt, the answer is a whole document. */
export interface PlainRow {
  prompt?: string;
  answers: string[];
}

/** A whole conversation for each answer. They share their first `promptTurns` messages, which are not scored. */
export interface ChatRow {
  chats: Message[][];
  promptTurns: number;
  variables: Variables;
  /** Those in the chats' `parts`, in order. */
  images?: ImageRef[];
}

/** Our columns, each with the other names that it is known by. */
const COLUMNS = {
  text: [],
  messages: ["conversations", "conversation"],
  prompt: [],
  instruction: [],
  question: [],
  input: ["context"],
  history: [],
  system: ["system_prompt"],
  completion: ["output", "response", "answer"],
  chosen: ["chosen_messages", "preferred_output", "chosen_response"],
  rejected: ["rejected_messages", "non_preferred_output", "rejected_response"],
  image: ["images"],
  tools: [],
  chat_template_kwargs: [],
} satisfies Record<string, string[]>;

type Column = keyof typeof COLUMNS;
type Cell = string | Message[];
type Fields = Partial<Record<Column, unknown>>;

const NAMES = Object.entries<string[]>(COLUMNS).map(([column, others]) => [column, ...others]);
const PROMPTS = ["prompt", "instruction", "question"] as const;
const MAX_NOTED_ROLES = 8;

/** A column is absent, which `columns` may cure. */
export class MissingColumn extends InputError {}

export interface LayoutOptions {
  pairs: boolean;
  columns?: Record<string, string>;
  systemPrompt?: string;
  /** Whether the model does. */
  readsImages?: boolean;
  note(message: string): void;
}

/** Reads the rows of one file. `inTable` is for rows of CSV and TSV. */
export function layoutReader(options: LayoutOptions): (row: object, inTable?: boolean) => PlainRow | ChatRow {
  const { pairs, note } = options;
  const mapped = readMapping(options.columns ?? {});
  const ignoresImages = mapped.get("image") === NO_IMAGES && mapped.delete("image");
  const expectsImages = options.readsImages && !ignoresImages;
  const taken = new Set(mapped.values());
  const roles = new Set(OUR_ROLES);
  let [hasPrompts, hasFiles] = [false, false];

  return (row, inTable = false) => {
    const result = readRow(row, inTable);
    noteUnused(row, result, taken, note);
    const unused = expectsImages && !("images" in result) && likelyImageColumn(fieldsOf(row));
    if (unused) note(`The column "${unused}" is not shown to the model. For that, add \`columns: image=${unused}\`.`);
    for (const { role } of "chats" in result ? result.chats.flat() : []) {
      if (roles.has(role) || roles.size >= MAX_NOTED_ROLES) continue;
      roles.add(role);
      note(`The role ${JSON.stringify(role)} goes to the chat template as it is. Only "assistant" is trained on.`);
    }
    return result;
  };

  function readRow(row: object, inTable: boolean): PlainRow | ChatRow {
    const found = fieldsOf(row);
    const keys = Object.keys(row).map(plainKey);
    const missing = (name: string): never => {
      const has = Object.keys(row).map((key) => JSON.stringify(key));
      const state = keys.includes(name) ? "empty" : "missing";
      throw new MissingColumn(`"${name}" is ${state} (the row has ${has.join(", ") || "no columns"})`);
    };
    const namesOf = (names: string[]): string[] => {
      const theirs = mapped.get(names[0]);
      return theirs === undefined ? names.filter((name) => !taken.has(name)) : [theirs];
    };
    const lacks = (column: Column): never => {
      const names = namesOf([column, ...COLUMNS[column]]);
      return missing(names.find((name) => keys.includes(name)) ?? names[0] ?? column);
    };
    const fields: Fields = {};
    for (const names of NAMES) {
      const present = namesOf(names).filter((name) => Object.hasOwn(found, name));
      const name = present.find((name) => !isBlank(found[name])) ?? present[0];
      if (name !== undefined && keys.indexOf(name) !== keys.lastIndexOf(name)) checkAlike(row, name);
      if (name !== undefined) fields[names[0] as Column] = found[name];
    }
    const hasAnswerColumn = fields.completion !== undefined && !taken.has("label");
    for (const name of taken) if (!keys.includes(name)) missing(name);
    const images = ignoresImages ? [] : columnImages(found, fields.image, mapped.has("image"));
    hasFiles ||= images.length > 0 && found.file_name !== undefined;
    // Beside a caption, a label is the image's class.
    const isRated = hasAnswerColumn || (found.label === false && !(images.length > 0 && fields.text));
    if (!pairs && isRated && /^(false|0)$/i.test(String(found.label)))
      throw new InputError('"label" marks the answer as a bad one');
    // OpenAI's preference layout wraps the prompt's messages and tools.
    const input = unpacked(fields.input);
    const wrapped = isJsonObject(input) ? fieldsOf(input) : {};
    if (wrapped.messages) Object.assign(fields, { input: undefined, messages: wrapped.messages, tools: wrapped.tools });

    const cell = (column: Column): Cell | undefined =>
      isBlank(fields[column]) ? undefined : readCell(fields[column], column, inTable);
    const chat = (given: Message[][], promptTurns: number): ChatRow => {
      const shown = ignoresImages
        ? { chats: given.map(withoutImages), images }
        : placeImages(given, promptTurns, images);
      const read = chatRow(shown.chats, promptTurns, fields, options.systemPrompt);
      return shown.images.length > 0 ? { ...read, images: shown.images } : read;
    };

    // A column that the user named says which layout is meant.
    const named = (...columns: Column[]): boolean => columns.some((column) => mapped.has(column));
    if (named("instruction", "question") && !named("prompt")) fields.prompt = undefined;
    if (named("question") && !named("instruction")) fields.instruction = undefined;
    const whole = named("prompt", "instruction", "question", "completion", "text") ? undefined : cell("messages");
    if (typeof whole === "string") throw new InputError('"messages" must be a list of messages');
    const answered = whole?.at(-1)?.role === "assistant";
    const completion = pairs ? undefined : cell("completion");
    if (!pairs && whole && !named("chosen") && (answered || !(completion ?? fields.chosen))) return chat([whole], 0);

    const hasAnswer = fields.completion !== undefined || fields.chosen !== undefined;
    const asking = (answered ? undefined : whole) ?? readPrompt(fields, cell) ?? whole;
    // An image's caption is an answer. Its other columns are whatever its maker knew of it.
    if (!pairs && images.length > 0 && (named("text") || !hasAnswer)) {
      const captions = fields.text ?? (named("text") ? undefined : (found.caption ?? found.captions));
      const hasSeveral = Array.isArray(captions) && typeof captions[0] === "string";
      if (hasSeveral && captions.length > 1) note("Of an image's captions, only the first is trained on.");
      fields.text = hasSeveral ? captions[0] : captions;
      const text = cell("text") ?? lacks(asking && fields.text === undefined ? "completion" : "text");
      if (typeof text !== "string") return chat([text], 0);
      const asked = asTurns((named("prompt", "instruction", "question") && asking) || CAPTION_PROMPT, "user");
      return chat([[...asked, ...asTurns(text, "assistant")]], asked.length);
    }
    const isCaption = images.length > 0 && !PROMPTS.some((column) => keys.includes(mapped.get(column) ?? column));
    const isWhole = (column: Column): boolean => asTurns(cell(column) ?? "", "assistant")[0].role !== "assistant";
    const prompt = asking ?? (isCaption && !isWhole("chosen") && !isWhole("completion") ? CAPTION_PROMPT : undefined);
    if (prompt !== asking)
      note(`With no prompt column, the prompt is "${prompt}". Name one with \`columns: prompt=NAME\`.`);
    if (!pairs && fields.text !== undefined && (named("text") || (prompt === undefined && !hasAnswer))) {
      // A caption that has lost its image must not pass for a document.
      const lost = ["image", "images", "file_name"].find((name) => keys.includes(name)) ?? (hasFiles && "file_name");
      if (expectsImages && lost) {
        if (isBlank(found[lost])) missing(lost);
        throw new InputError(`"${lost}" names no image. For text alone, add \`columns: image=${NO_IMAGES}\``);
      }
      const text = cell("text") ?? lacks("text");
      return typeof text === "string" ? plain({ answers: [text] }) : chat([text], 0);
    }

    const usesChosen = pairs || (fields.chosen !== undefined && (fields.completion === undefined || named("chosen")));
    const columns: Column[] = pairs ? ["chosen", "rejected"] : [usesChosen ? "chosen" : "completion"];
    const answers = columns.map((column) => cell(column) ?? lacks(column));
    if (usesChosen && !pairs) note("These rows are preference pairs, so SFT trains on the chosen answers.");
    const texts = answers.filter((answer) => typeof answer === "string");

    if (prompt === undefined && texts.length > 0) {
      const blank = PROMPTS.find((column) => keys.includes(column));
      if (blank || images.length > 0 || hasPrompts || !usesChosen || texts.length < answers.length)
        lacks(blank ?? "prompt");
      note(
        "With no prompt column, the prompt is the start that chosen and rejected share. Name one with `columns: prompt=NAME`.",
      );
      const shared = sharedText(texts[0], texts[1] ?? textOf(fields.rejected) ?? "");
      return plain({ prompt: texts[0].slice(0, shared), answers: texts.map((text) => text.slice(shared)) });
    }
    hasPrompts ||= prompt !== undefined;
    if (typeof prompt === "string" && texts.length === answers.length && images.length === 0)
      return plain({ prompt, answers: texts });

    const history = readHistory(fields.history);
    const asked = [...history, ...asTurns(prompt || [], "user")];
    const replies = answers.map((answer) => asTurns(answer, "assistant"));
    const chats = replies.map((reply) => joinTurns(asked, reply));
    if (replies.some((reply) => reply[0].role !== "assistant")) return chat(chats, sharedTurns(chats));
    if (asked.length === 0) lacks("prompt");
    return chat(chats, history.length > 0 && !usesChosen ? 0 : asked.length);

    function plain(result: PlainRow): PlainRow {
      if (options.systemPrompt || !isBlank(fields.system)) {
        note("Plain text has no place for a system prompt. To use the chat template, add `columns: question=prompt`.");
      }
      return result;
    }
  }
}

/** Of "Prompt" and "prompt", either could be meant. */
function checkAlike(row: object, name: string): void {
  const alike = Object.entries(row).filter(([key, value]) => plainKey(key) === name && value !== null);
  if (alike.every(([, value]) => value === alike[0][1])) return;
  throw new InputError(`${alike.map(([key]) => JSON.stringify(key)).join(" and ")} name the same column. Rename one`);
}

/** A row may have more columns that look like part of the prompt than its layout uses. */
function noteUnused(
  row: object,
  read: PlainRow | ChatRow,
  taken: ReadonlySet<string>,
  note: LayoutOptions["note"],
): void {
  const used =
    "chats" in read ? read.chats[0].map(({ content }) => content) : [`${read.prompt ?? ""}${read.answers[0]}`];
  const found = fieldsOf(row);
  for (const name of ["instruction", "question", "input", "context", "history"]) {
    const value = unpacked(found[name]);
    if (taken.has(name) || isBlank(value)) continue;
    const isUsed =
      typeof value === "string"
        ? used.some((text) => text.includes(value.trim()) || text.includes(value.replaceAll("<image>", "").trim()))
        : "chats" in read || !Array.isArray(value);
    if (!isUsed) note(`The column "${name}" is not trained on. To train on it, name it in \`columns\`.`);
  }
}

/** From our column to the key that holds it. */
function readMapping(columns: Record<string, string>): Map<string, string> {
  return new Map(
    Object.entries(columns).map(([ours, theirs]) => {
      const names = NAMES.find((names) => names.includes(plainKey(ours)));
      if (names) return [names[0], plainKey(theirs)];
      const known = Object.keys(COLUMNS).join(", ");
      throw new InputError(`\`columns: ${ours}=${theirs}\`: the name before "=" must be one of ${known}.`);
    }),
  );
}

function isBlank(value: unknown): boolean {
  return (
    value === undefined || (Array.isArray(value) ? value.length === 0 : typeof value === "string" && !value.trim())
  );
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
  const turns = isBlank(value) ? [] : unpacked(value);
  if (!Array.isArray(turns)) throw new InputError('"history" must be a list of [user, assistant] pairs');
  return turns.flatMap((turn) => {
    if (!Array.isArray(turn)) return asTurns(readCell(turn, "history"), "user");
    return ["user", "assistant"].map((role, i) => ({ role, content: textOf(turn[i]) ?? "" }));
  });
}

function chatRow(chats: Message[][], promptTurns: number, fields: Fields, systemPrompt?: string): ChatRow {
  for (const chat of chats) {
    const answers = chat.slice(Math.max(1, promptTurns)).filter(({ role }) => role === "assistant");
    if (answers.length === 0) throw new InputError("no assistant message follows the prompt");
    if (answers.some(({ content, tool_calls }) => !content.trim() && !tool_calls)) {
      throw new InputError("an assistant message is empty");
    }
  }
  const kwargs = isBlank(fields.chat_template_kwargs) ? {} : unpacked(fields.chat_template_kwargs);
  if (!isJsonObject(kwargs)) throw new InputError('"chat_template_kwargs" must be a JSON object');
  const tools = unpacked(fields.tools);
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

/** Like a message's content, it may be typed parts. */
function systemText(value: unknown): string {
  return textOf(value) ?? asTurns(readCell({ role: "system", content: value }, "system"), "system")[0].content;
}
