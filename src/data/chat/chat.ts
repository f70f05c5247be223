// Chat templates: turns a conversation into token ids through the Jinja template that the model was tuned with, as
// transformers' apply_chat_template does. Unlike there, a control token that a user typed stays ordinary text.

import { InputError } from "../../errors.ts";
import { mapStrings } from "../../io/records/values.ts";
import { isJsonObject, jsonText, parseJson } from "../../io/text.ts";
import { TEMPLATE_FILE } from "../../io/weight-files.ts";
import { type ImageTokens, type ImageWriter, imageTokensOf, imageWriter } from "../../vision/rows/tokens.ts";
import { memoize } from "../tokenizers/memoize.ts";
import { leadingIds, namedTokens, type Tokenizer } from "../tokenizers/tokenizer.ts";
import { type AddedToken, ESCAPE } from "../tokenizers/tokenizer-json.ts";
import { type ImageRef, type Message, Refusal, Unsupported, type Variables } from "./conversation.ts";
import { Runaway } from "./jinja/python.ts";
import { compileJinja } from "./jinja.ts";
import { type Chat, chatFitter } from "./rewrites.ts";
import { toolValueAdapter } from "./tool-calls.ts";

export type { ImageRef, Message, Part, Variables } from "./conversation.ts";

export interface ChatFormat {
  /** Rewrites chats in this template's terms, so that none of their text is lost. */
  fit(chats: readonly Chat[]): Chat[];
  /** With `addGenerationPrompt`, the text ends where the assistant's next answer would begin. */
  render(messages: readonly Message[], variables: Variables, addGenerationPrompt: boolean): string;
  /** The ids of a text that was rendered from `messages`. */
  tokenize(text: string, messages: readonly Message[]): number[];
  /** The three steps above, for one chat. */
  encode(messages: readonly Message[], variables: Variables, addGenerationPrompt: boolean): number[];
  /** Keeps the control tokens in a message's text from matching. */
  escape(text: string): string;
  /** The end-of-turn token, such as <|im_end|>, if the template has one. */
  readonly terminatorId?: number;
  readonly stopIds: number[];
}

const CONFIG_FILE = "tokenizer_config.json";
/** Where a processor keeps its template. */
const PROCESSOR_FILE = "chat_template.json";
const NAMED_FILE = /^additional_chat_templates\/(.+)\.jinja$/;
/** Fields of a message that hold text for the model, and that only some templates read. */
const TEXT_FIELD = /^(context|documents|tools|functions|function_calls|tool_plan|thoughts?|think|reasoning_details)$/;
const CACHED_TURNS = 2048;
const SAMPLE_PARTS = [{ type: "image" }, { type: "text", text: "turn0" }];

/**
 * The same tokenizer, with a chat template in its files: the given one, else its own, else the default. `template` is
 * Jinja, or one of `templateNames`.
 */
export function withChatTemplate(tokenizer: Tokenizer, template?: string): Tokenizer {
  const builtIn = templatesOf(tokenizer);
  if (template === undefined && builtIn.size > 1) return tokenizer;
  const given = template === undefined ? undefined : (builtIn.get(template) ?? template);
  if (given !== undefined) compile(given);
  const { chat_template: _, ...config } = JSON.parse(tokenizer.files[CONFIG_FILE]);
  const others = Object.entries(tokenizer.files).filter(([name]) => name !== PROCESSOR_FILE && !NAMED_FILE.test(name));
  const text = given ?? [...builtIn.values()][0] ?? defaultTemplate(tokenizer);
  const files = { ...Object.fromEntries(others), [CONFIG_FILE]: jsonText(config), [TEMPLATE_FILE]: text };
  return { ...tokenizer, files };
}

export function templateNames(tokenizer: Tokenizer): string[] {
  return [...templatesOf(tokenizer).keys()];
}

export function imagesIn(chat: readonly Message[]): (ImageRef | undefined)[] {
  return chat.flatMap(({ parts = [] }) => parts.flatMap((part) => (part.type === "image" ? [part.image] : [])));
}

export function hasChatTemplate(tokenizer: Tokenizer): boolean {
  return templatesOf(tokenizer).size > 0;
}

/** The ids from which to generate the assistant's next answer, and the ids that end it. */
export function chatPrompt(tokenizer: Tokenizer, messages: readonly Message[]): { ids: number[]; stopIds: number[] } {
  const format = chatFormat(tokenizer);
  return { ids: format.encode(messages, {}, true), stopIds: format.stopIds };
}

/** Messages may have images only if `vision` is given. `date` is the day that the template's `strftime_now` writes. */
export function chatFormat(tokenizer: Tokenizer, vision?: ImageTokens, date?: string): ChatFormat {
  const sources = templatesOf(withChatTemplate(tokenizer));
  const source = sources.get("default");
  if (source === undefined) {
    const names = [...sources.keys()].join(", ");
    throw new InputError(`The model has no default chat template. Name one with \`chatTemplate\`: ${names}.`);
  }
  const [plainTemplate, toolTemplate] = [source, sources.get("tool_use") ?? source].map((text) => compile(text, date));
  const constants = { ...namedTokens(tokenizer), tools: null, documents: null };

  function run(messages: unknown, variables: Variables, addGenerationPrompt: boolean): string {
    try {
      const template = variables.tools ? toolTemplate : plainTemplate;
      return template({ ...constants, ...variables, messages, add_generation_prompt: addGenerationPrompt });
    } catch (cause) {
      // A template that never ends would cost its whole limit again for each row.
      const Failure = cause instanceof Runaway ? Refusal : Unsupported;
      throw new Failure(`The chat template refuses these messages: ${(cause as Error).message}`, { cause });
    }
  }

  /** Templates declare nothing about themselves, so they are probed with sample chats. A refusal gives "". */
  function probe(messages: unknown, template = plainTemplate): string {
    try {
      return template({ ...constants, messages, add_generation_prompt: false });
    } catch {
      return "";
    }
  }

  // Some templates of vision-language models read only typed parts, even for text.
  const question = (content: unknown): string => probe([{ role: "user", content }]);
  const needsParts = !question("turn0").includes("turn0") && question(SAMPLE_PARTS).includes("turn0");
  const contentOf = (text: string): unknown => (needsParts ? [{ type: "text", text }] : text);

  // The terminator is the first added token that the template writes after an answer.
  const exchange = ["user", "assistant"].map((role, i) => ({ role, content: contentOf(`turn${i}`) }));
  const afterAnswer = probe(exchange).split("turn1")[1] ?? "";
  const visible = tokenizer.addedTokens.filter(({ content }) => content.trim());
  const terminator = tokenizer
    .encode(`a${afterAnswer}`, { addSpecialTokens: false })
    .map((id) => visible.find((token) => token.id === id && afterAnswer.includes(token.content)))
    .find(Boolean);
  // The tags around reasoning are part of an answer, even where the vocabulary calls them special.
  const controls = visible.filter(
    (token) => token === terminator || (token.special && !/^<\/?think>$/.test(token.content)),
  );
  const stopIds = [...new Set([tokenizer.eosId, terminator?.id])].filter((id) => id !== undefined);
  const stops = visible.filter(({ id }) => stopIds.includes(id));
  const escapeControls = controlEscaper([...controls, ...imageTokensOf(tokenizer, vision)]);
  const encodeTurns = turnEncoder(tokenizer, terminator);
  const adaptValues = toolValueAdapter((messages) => probe(messages, toolTemplate));

  /** The template writes the stop token, so an answer that ends with one would get two. */
  function withoutStop(message: Message): Message {
    const text = message.content.trimEnd();
    const stop = message.role === "assistant" && stops.find(({ content }) => text.endsWith(content));
    return stop ? { ...message, content: text.slice(0, -stop.content.length) } : message;
  }

  let writer: ImageWriter | undefined;
  let takesTypedParts: boolean | undefined;

  /** A message with images has typed parts. A template that takes only strings gets the markers in the text. */
  function forTemplate({ parts, targetTurn: _, ...given }: Message): unknown {
    const message = mapStrings(adaptValues(given), escapeControls) as Message;
    if (!parts || !vision) return needsParts ? { ...message, content: contentOf(message.content) } : message;
    writer ??= imageWriter(tokenizer, vision);
    const { marker } = writer;
    const typed = parts.map((part, i) => {
      if (part.type === "image") return { type: "image", text: undefined };
      // A control token split over two text parts must not be joined by the template either.
      const text = parts[i + 1]?.type === "text" ? part.text.replace(/\S(?=\s*$)/u, `$&${ESCAPE}`) : part.text;
      return { type: "text", text: escapeControls(text) };
    });
    takesTypedParts ??= question(SAMPLE_PARTS).includes(marker);
    const content = takesTypedParts
      ? typed.map(({ type, text }) => (text === undefined ? { type } : { type, text }))
      : typed.map(({ text = marker }) => text).join("");
    return { ...message, content };
  }

  function render(messages: readonly Message[], variables: Variables, addGenerationPrompt: boolean): string {
    const { tools, documents } = variables;
    const escaped = mapStrings({ ...(!!tools && { tools }), ...(!!documents && { documents }) }, escapeControls);
    return run(messages.map(forTemplate), { ...variables, ...(escaped as Variables) }, addGenerationPrompt);
  }

  function tokenize(text: string, messages: readonly Message[]): number[] {
    const count = imagesIn(messages).length;
    return writer && count > 0 ? writer.encode(text, count, encodeTurns) : encodeTurns(text);
  }

  const fitChats = chatFitter(render);
  function fit(chats: readonly Chat[]): Chat[] {
    if (chats[0].variables.documents && !/\bdocuments\b/.test(source as string)) {
      throw new Refusal(
        'the chat template does not read "documents". Put them in a message, or add `columns: chat_template_kwargs=none`',
      );
    }
    for (const [name, value] of chats.flatMap(({ messages }) => messages.flatMap(Object.entries))) {
      if (!TEXT_FIELD.test(name) || !value || typeof value === "boolean" || value.length === 0) continue;
      if ([...sources.values()].some((text) => new RegExp(`\\.${name}\\b|['"]${name}['"]`).test(text))) continue;
      throw new Refusal(
        `the chat template does not read a message's "${name}". Put it in "content", or add \`columns: ${name}=none\``,
      );
    }
    return fitChats(chats.map(({ messages, variables }) => ({ messages: messages.map(withoutStop), variables })));
  }

  return {
    fit,
    render,
    tokenize,
    encode(given, givenVariables, addGenerationPrompt) {
      const [{ messages, variables }] = fit([{ messages: given, variables: givenVariables }]);
      return tokenize(render(messages, variables, addGenerationPrompt), messages);
    },
    escape: escapeControls,
    terminatorId: terminator?.id,
    stopIds,
  };
}

/** The tokenizer's templates by name. As in transformers, Jinja files win over tokenizer_config.json. */
function templatesOf({ files }: Tokenizer): Map<string, string> {
  const inJson = (name: string): unknown =>
    files[name] && (parseJson(name, files[name]) as { chat_template?: unknown } | null)?.chat_template;
  const given = files[TEMPLATE_FILE] ?? (inJson(CONFIG_FILE) || inJson(PROCESSOR_FILE));
  const listed = Array.isArray(given) ? given.map((entry) => [entry?.name, entry?.template]) : [];
  const named = Object.entries(files).map(([name, text]) => [NAMED_FILE.exec(name)?.[1], text]);
  const all = [...(isJsonObject(given) ? Object.entries(given) : [["default", given]]), ...listed, ...named];
  return new Map(all.filter((entry): entry is [string, string] => entry.every((it) => it && typeof it === "string")));
}

/** For a base model. It uses only plain words and EOS, so it works with any vocabulary. */
function defaultTemplate(tokenizer: Tokenizer): string {
  const { bos_token: bos, eos_token: eos = "" } = namedTokens(tokenizer);
  const start = bos && leadingIds(tokenizer).length > 0 ? "{{- bos_token }}\n" : "";
  // Some SentencePiece files recognise their EOS only after a space.
  const joined = tokenizer.encode(`a${eos}`, { addSpecialTokens: false }).at(-1) === tokenizer.eosId;
  return String.raw`${start}{%- if tools %}{{ 'Tools:\n' + (tools | tojson) + '\n' }}{% endif %}
{%- for message in messages %}
  {{- (message.role | capitalize) + ':\n' + (message.content or '') }}
  {%- for call in message.tool_calls or [] %}{{ (call.function or call) | tojson }}{% endfor %}
  {%- if message.role == 'assistant' %}{{ ${eos && !joined ? "' ' + " : ""}eos_token }}{% else %}{{ '\n' }}{% endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ 'Assistant:\n' }}{% endif %}
`;
}

function compile(source: string, date?: string): (variables: Variables) => string {
  try {
    if (!source.includes("messages")) throw new Error('it never reads "messages"');
    return compileJinja(source, date);
  } catch (cause) {
    const reason = (cause as Error).message;
    throw new InputError(`The chat template cannot be used: ${reason}. Give another with \`chatTemplate\`.`, { cause });
  }
}

/** Escapes control tokens in a text. Only the template may open or close a turn. */
export function controlEscaper(controls: readonly AddedToken[]): (text: string) => string {
  const pattern = new RegExp(`(?=${controls.map(({ content }) => escapeRegExp(content)).join("|") || "(?!)"}).`, "gsu");
  return (text) => text.replace(pattern, `$&${ESCAPE}`);
}

/**
 * The loss mask renders a chat once for each turn. No token spans a terminator, so the text is split before each one
 * and every turn is tokenized only once. The template writes BOS itself, so the tokenizer adds no special tokens.
 */
function turnEncoder(tokenizer: Tokenizer, terminator?: AddedToken): (text: string) => number[] {
  const encode = (text: string): number[] => tokenizer.encode(text, { addSpecialTokens: false, escaped: true });
  if (!terminator) return encode;
  const end = terminator.content;
  const turnsOf = (text: string): string[] => text.split(end).map((turn, i) => (i > 0 ? end + turn : turn));
  // Splitting would change the ids if the terminator absorbs the space before it.
  const sample = `a${end}a ${end} a`;
  if (`${turnsOf(sample).flatMap(encode)}` !== `${encode(sample)}`) return encode;
  const encodeTurn = memoize(encode, CACHED_TURNS);
  return (text) => turnsOf(text).flatMap(encodeTurn);
}

function escapeRegExp(text: string): string {
  return text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
}
