// Conversations to token ids, through the Jinja template that a model was tuned with.

import { InputError } from "../../errors.ts";
import { isJsonObject, jsonText } from "../../io/text.ts";
import { TEMPLATE_FILE } from "../../io/weight-files.ts";
import { type ImageTokens, type ImageWriter, imageTokensOf, imageWriter } from "../../vision/rows/tokens.ts";
import { leadingIds, namedTokens, type Tokenizer } from "../tokenizers/tokenizer.ts";
import { type AddedToken, ESCAPE } from "../tokenizers/tokenizer-json.ts";
import { compileJinja } from "./jinja.ts";
import { RunawayTemplate } from "./jinja-meter.ts";

/** A path, a URL, or the bytes of a file. */
export type ImageRef = string | Uint8Array;

export type Part = { type: "text"; text: string } | { type: "image"; image?: ImageRef };

export interface Message {
  /** "system", "user", "assistant" or "tool". */
  role: string;
  content: string;
  tool_calls?: readonly unknown[];
  /** @internal Where there are images: they and the pieces of `content`, in order. */
  parts?: readonly Part[];
  /** The template sees every other field too, such as `name` or `reasoning_content`. */
  [field: string]: unknown;
}

/** What a template sees beside the messages: `tools`, and a row's chat_template_kwargs. */
export type Variables = Record<string, unknown>;

export interface ChatFormat {
  /** With `prompt`, the ids end where the assistant's next answer would begin. */
  encode(messages: readonly Message[], variables: Variables, prompt: boolean): number[];
  /** The token with which the template closes an answer, if it has one. */
  readonly terminatorId?: number;
  readonly stopIds: number[];
  readonly controlIds: ReadonlySet<number>;
  readonly readsTools: boolean;
}

const CONFIG_FILE = "tokenizer_config.json";
const CACHED_TURNS = 2048;

/** The same tokenizer, whose files carry the template in force: the given one, else its own, else the default. */
export function withChatTemplate(tokenizer: Tokenizer, template?: string): Tokenizer {
  if (template !== undefined) compile(template);
  const own = templatesOf(tokenizer);
  if (template === undefined && own.default !== undefined && Object.keys(own).length > 1) return tokenizer;
  const { chat_template: _, ...config } = JSON.parse(tokenizer.files[CONFIG_FILE]);
  const text = template ?? own.default ?? defaultTemplate(tokenizer);
  return { ...tokenizer, files: { ...tokenizer.files, [CONFIG_FILE]: jsonText(config), [TEMPLATE_FILE]: text } };
}

export function imagesIn(chat: readonly Message[]): (ImageRef | undefined)[] {
  return chat.flatMap(({ parts = [] }) => parts.flatMap((part) => (part.type === "image" ? [part.image] : [])));
}

export function hasChatTemplate(tokenizer: Tokenizer): boolean {
  return templatesOf(tokenizer).default !== undefined;
}

/** The ids from which to generate the assistant's next answer, and the ids that end it. */
export function chatPrompt(tokenizer: Tokenizer, messages: readonly Message[]): { ids: number[]; stopIds: number[] } {
  const format = chatFormat(tokenizer);
  return { ids: format.encode(messages, {}, true), stopIds: format.stopIds };
}

/** Only with `vision` may messages have images. */
export function chatFormat(tokenizer: Tokenizer, vision?: ImageTokens): ChatFormat {
  const sources = templatesOf(withChatTemplate(tokenizer));
  const toolSource = sources.tool_use ?? sources.default;
  const [usual, withTools] = [sources.default, toolSource].map(compile);
  const constants = { ...namedTokens(tokenizer), tools: null, documents: null };

  function render(messages: unknown, variables: Variables, prompt: boolean): string {
    try {
      const template = variables.tools ? withTools : usual;
      return template({ ...constants, ...variables, messages, add_generation_prompt: prompt });
    } catch (cause) {
      if (cause instanceof RunawayTemplate) throw cause;
      throw new InputError(`The chat template refuses these messages: ${(cause as Error).message}`, { cause });
    }
  }

  /** What the template writes after the last of these turns, if it writes that turn at all. */
  function textAfter(...roles: string[]): string | undefined {
    const last = `turn${roles.length - 1}`;
    try {
      const messages = roles.map((role, i) => ({ role, content: `turn${i}` }));
      return render(messages, {}, false).split(last)[1];
    } catch (error) {
      if (error instanceof RunawayTemplate) throw error;
      return undefined;
    }
  }

  const closing = textAfter("user", "assistant") ?? "";
  const visible = tokenizer.addedTokens.filter(({ content }) => content.trim());
  const terminator = tokenizer
    .encode(`a${closing}`, { addSpecialTokens: false })
    .map((id) => visible.find((token) => token.id === id && closing.includes(token.content)))
    .find(Boolean);
  const controls = visible.filter((token) => token.special || token === terminator);
  const stopIds = [...new Set([tokenizer.eosId, terminator?.id])].filter((id) => id !== undefined);
  const stops = visible.filter(({ id }) => stopIds.includes(id));
  const hideControls = controlHider([...controls, ...imageTokensOf(tokenizer, vision)]);
  const encodeTurns = turnEncoder(tokenizer, terminator);
  const writesCalls = toolSource.includes("tool_calls");
  const hasToolRole = writesCalls || textAfter("user", "assistant", "tool") !== undefined;

  /** Spells a message in the terms that this template knows, so that it drops nothing and closes nothing twice. */
  function adapt(message: Message): Message {
    if (message.role === "tool" && !hasToolRole) return { ...message, role: "user" };
    if (message.role !== "assistant") return message;
    const stop = stops.find(({ content }) => message.content.trimEnd().endsWith(content));
    const content = stop ? message.content.trimEnd().slice(0, -stop.content.length) : message.content;
    const calls = writesCalls ? [] : (message.tool_calls ?? []);
    const written = calls.map((call) => JSON.stringify((isJsonObject(call) && call.function) || call));
    return { ...message, content: [content, ...written].filter(Boolean).join("\n") };
  }

  /** Whether the template writes the marker for an image among typed parts. */
  function takesParts(marker: string): boolean {
    try {
      const content = [{ type: "image" }, { type: "text", text: "turn0" }];
      return render([{ role: "user", content }], {}, false).includes(marker);
    } catch (error) {
      if (error instanceof RunawayTemplate) throw error;
      return false;
    }
  }

  let writer: ImageWriter | undefined;
  let isTyped: boolean | undefined;

  /** A message with images, as this template takes it. One that knows no typed parts gets the markers in the text. */
  function withParts({ parts, ...message }: Message, marker: string): unknown {
    if (!parts) return hideControls(message);
    const typed = parts.map((part, i) => {
      if (part.type === "image") return { type: "image", text: undefined };
      // The halves of a control token must not meet either.
      const text = parts[i + 1]?.type === "text" ? part.text.replace(/\S(?=\s*$)/u, `$&${ESCAPE}`) : part.text;
      return { type: "text", text: hideControls(text) };
    });
    isTyped ??= takesParts(marker);
    const content = isTyped
      ? typed.map(({ type, text }) => (text === undefined ? { type } : { type, text }))
      : typed.map(({ text = marker }) => text).join("");
    return { ...(hideControls({ ...message, content: "" }) as object), content };
  }

  return {
    terminatorId: terminator?.id,
    stopIds,
    controlIds: new Set(controls.map(({ id }) => id)),
    readsTools: /\btools\b/.test(toolSource),
    encode(messages, variables, prompt) {
      const shown = variables.tools ? { ...variables, tools: hideControls(variables.tools) } : variables;
      const count = vision ? imagesIn(messages).length : 0;
      if (!vision || count === 0) return encodeTurns(render(hideControls(messages.map(adapt)), shown, prompt));
      writer ??= imageWriter(tokenizer, vision);
      const { marker } = writer;
      const turns = messages.map((message) => withParts(adapt(message), marker));
      return writer.encode(render(turns, shown, prompt), count, encodeTurns);
    },
  };
}

/** By name. As in transformers, the file wins over the config, which holds one template or a list of named ones. */
function templatesOf({ files }: Tokenizer): Record<string, string> {
  const own: unknown = files[TEMPLATE_FILE] ?? JSON.parse(files[CONFIG_FILE]).chat_template;
  if (Array.isArray(own)) return Object.fromEntries(own.map((entry) => [entry?.name, entry?.template]));
  return typeof own === "string" && own ? { default: own } : {};
}

/** Plain words and EOS, so it needs no token that a vocabulary might lack. */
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

function compile(source: string): (variables: Variables) => string {
  try {
    if (!source.includes("messages")) throw new Error('it never reads "messages"');
    return compileJinja(source);
  } catch (cause) {
    const reason = (cause as Error).message;
    throw new InputError(`The chat template cannot be used: ${reason}. Give another with \`chatTemplate\`.`, { cause });
  }
}

/** Escapes control tokens in every string of a value. Only the template may open or close a turn. */
export function controlHider(controls: readonly AddedToken[]): (value: unknown) => unknown {
  const pattern = new RegExp(`(?=${controls.map(({ content }) => literal(content)).join("|") || "(?!)"}).`, "gsu");
  return function hide(value): unknown {
    if (typeof value === "string") return value.replace(pattern, `$&${ESCAPE}`);
    if (Array.isArray(value)) return value.map(hide);
    if (isJsonObject(value)) return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, hide(item)]));
    return typeof value === "bigint" ? Number(value) : value; // Parquet's integers, which Jinja cannot take.
  };
}

/**
 * A row is rendered several times, with more or fewer turns. No token spans a terminator, so the text is cut before
 * each one and a turn is encoded once. The template writes BOS itself, so the tokenizer adds nothing.
 */
function turnEncoder(tokenizer: Tokenizer, terminator?: AddedToken): (text: string) => number[] {
  const encode = (text: string): number[] => tokenizer.encode(text, { addSpecialTokens: false, escaped: true });
  if (!terminator) return encode;
  const end = terminator.content;
  const turnsOf = (text: string): string[] => text.split(end).map((turn, i) => (i > 0 ? end + turn : turn));
  const probe = `a${end}a ${end} a`;
  if (`${turnsOf(probe).flatMap(encode)}` !== `${encode(probe)}`) return encode; // It swallows the space before it.
  const cache = new Map<string, number[]>();
  return (text) => {
    if (cache.size > CACHED_TURNS) cache.clear();
    const ids: number[] = [];
    for (const turn of turnsOf(text)) {
      const known = cache.get(turn) ?? encode(turn);
      cache.set(turn, known);
      for (const id of known) ids.push(id);
    }
    return ids;
  };
}

function literal(text: string): string {
  return text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
}
