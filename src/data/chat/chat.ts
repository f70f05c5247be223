// Chat templates: turns a conversation into token ids through the Jinja template that the model was tuned with, as
// transformers' apply_chat_template does. Unlike there, a control token that a user typed stays ordinary text.

import { InputError } from "../../errors.ts";
import { isJsonObject, jsonText } from "../../io/text.ts";
import { TEMPLATE_FILE } from "../../io/weight-files.ts";
import { type ImageTokens, type ImageWriter, imageTokensOf, imageWriter } from "../../vision/rows/tokens.ts";
import { memoize } from "../tokenizers/memoize.ts";
import { leadingIds, namedTokens, type Tokenizer } from "../tokenizers/tokenizer.ts";
import { type AddedToken, ESCAPE } from "../tokenizers/tokenizer-json.ts";
import { compileJinja } from "./jinja.ts";

/** A path, a URL, or the bytes of a file. */
export type ImageRef = string | Uint8Array;

export type Part = { type: "text"; text: string } | { type: "image"; image?: ImageRef };

export interface Message {
  /** "system", "user", "assistant" or "tool". */
  role: string;
  content: string;
  tool_calls?: readonly unknown[];
  /** @internal Only in a message with images: the images and the pieces of `content`, in order. */
  parts?: readonly Part[];
  /** The template sees every other field too, such as `name` or `reasoning_content`. */
  [field: string]: unknown;
}

/** The template's variables beside `messages`: `tools`, and a row's chat_template_kwargs. */
export type Variables = Record<string, unknown>;

export interface ChatFormat {
  /** With `addGenerationPrompt`, the ids end where the assistant's next answer would begin. */
  encode(messages: readonly Message[], variables: Variables, addGenerationPrompt: boolean): number[];
  /** The end-of-turn token, such as <|im_end|>, if the template has one. */
  readonly terminatorId?: number;
  readonly stopIds: number[];
  readonly controlIds: ReadonlySet<number>;
  readonly readsTools: boolean;
}

const CONFIG_FILE = "tokenizer_config.json";
const CACHED_TURNS = 2048;
const SAMPLE_PARTS = [{ type: "image" }, { type: "text", text: "turn0" }];

/** The same tokenizer, with a chat template in its files: the given one, else its own, else the default. */
export function withChatTemplate(tokenizer: Tokenizer, template?: string): Tokenizer {
  if (template !== undefined) compile(template);
  const builtIn = templatesOf(tokenizer);
  if (template === undefined && builtIn.default !== undefined && Object.keys(builtIn).length > 1) return tokenizer;
  const { chat_template: _, ...config } = JSON.parse(tokenizer.files[CONFIG_FILE]);
  const text = template ?? builtIn.default ?? defaultTemplate(tokenizer);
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

/** Messages may have images only if `vision` is given. */
export function chatFormat(tokenizer: Tokenizer, vision?: ImageTokens): ChatFormat {
  const sources = templatesOf(withChatTemplate(tokenizer));
  const toolSource = sources.tool_use ?? sources.default;
  const [plainTemplate, toolTemplate] = [sources.default, toolSource].map(compile);
  const constants = { ...namedTokens(tokenizer), tools: null, documents: null };

  function render(messages: unknown, variables: Variables, addGenerationPrompt: boolean): string {
    try {
      const template = variables.tools ? toolTemplate : plainTemplate;
      return template({ ...constants, ...variables, messages, add_generation_prompt: addGenerationPrompt });
    } catch (cause) {
      throw new InputError(`The chat template refuses these messages: ${(cause as Error).message}`, { cause });
    }
  }

  /** Templates declare nothing about themselves, so they are probed with sample chats. A refusal gives "". */
  function probe(messages: unknown): string {
    try {
      return render(messages, {}, false);
    } catch {
      return "";
    }
  }

  /** What the template writes after the last of these turns, if it writes that turn at all. */
  const textAfter = (...roles: string[]): string | undefined =>
    probe(roles.map((role, i) => ({ role, content: `turn${i}` }))).split(`turn${roles.length - 1}`)[1];

  // The terminator is the first added token that the template writes after an answer.
  const afterAnswer = textAfter("user", "assistant") ?? "";
  const visible = tokenizer.addedTokens.filter(({ content }) => content.trim());
  const terminator = tokenizer
    .encode(`a${afterAnswer}`, { addSpecialTokens: false })
    .map((id) => visible.find((token) => token.id === id && afterAnswer.includes(token.content)))
    .find(Boolean);
  const controls = visible.filter((token) => token.special || token === terminator);
  const stopIds = [...new Set([tokenizer.eosId, terminator?.id])].filter((id) => id !== undefined);
  const stops = visible.filter(({ id }) => stopIds.includes(id));
  const escapeControls = controlEscaper([...controls, ...imageTokensOf(tokenizer, vision)]);
  const encodeTurns = turnEncoder(tokenizer, terminator);
  const writesCalls = toolSource.includes("tool_calls");
  const hasToolRole = writesCalls || textAfter("user", "assistant", "tool") !== undefined;

  /** Rewrites a message in this template's terms, so that no tool call is dropped and no stop token doubled. */
  function adapt(message: Message): Message {
    if (message.role === "tool" && !hasToolRole) return { ...message, role: "user" };
    if (message.role !== "assistant") return message;
    const stop = stops.find(({ content }) => message.content.trimEnd().endsWith(content));
    const content = stop ? message.content.trimEnd().slice(0, -stop.content.length) : message.content;
    const calls = writesCalls ? [] : (message.tool_calls ?? []);
    const written = calls.map((call) => JSON.stringify((isJsonObject(call) && call.function) || call));
    return { ...message, content: [content, ...written].filter(Boolean).join("\n") };
  }

  let writer: ImageWriter | undefined;
  let takesTypedParts: boolean | undefined;

  /** A message with images, as typed parts. A template that takes only strings gets the markers in the text. */
  function withParts({ parts, ...message }: Message, marker: string): unknown {
    if (!parts) return escapeControls(message);
    const typed = parts.map((part, i) => {
      if (part.type === "image") return { type: "image", text: undefined };
      // A control token split over two text parts must not be joined by the template either.
      const text = parts[i + 1]?.type === "text" ? part.text.replace(/\S(?=\s*$)/u, `$&${ESCAPE}`) : part.text;
      return { type: "text", text: escapeControls(text) };
    });
    takesTypedParts ??= probe([{ role: "user", content: SAMPLE_PARTS }]).includes(marker);
    const content = takesTypedParts
      ? typed.map(({ type, text }) => (text === undefined ? { type } : { type, text }))
      : typed.map(({ text = marker }) => text).join("");
    return { ...(escapeControls({ ...message, content: "" }) as object), content };
  }

  return {
    terminatorId: terminator?.id,
    stopIds,
    controlIds: new Set(controls.map(({ id }) => id)),
    readsTools: /\btools\b/.test(toolSource),
    encode(messages, variables, addGenerationPrompt) {
      const escaped = variables.tools ? { ...variables, tools: escapeControls(variables.tools) } : variables;
      const count = vision ? imagesIn(messages).length : 0;
      if (!vision || count === 0)
        return encodeTurns(render(escapeControls(messages.map(adapt)), escaped, addGenerationPrompt));
      writer ??= imageWriter(tokenizer, vision);
      const { marker } = writer;
      const turns = messages.map((message) => withParts(adapt(message), marker));
      return writer.encode(render(turns, escaped, addGenerationPrompt), count, encodeTurns);
    },
  };
}

/** The tokenizer's templates by name. As in transformers, chat_template.jinja wins over tokenizer_config.json. */
function templatesOf({ files }: Tokenizer): Record<string, string> {
  const builtIn: unknown = files[TEMPLATE_FILE] ?? JSON.parse(files[CONFIG_FILE]).chat_template;
  if (Array.isArray(builtIn)) return Object.fromEntries(builtIn.map((entry) => [entry?.name, entry?.template]));
  return typeof builtIn === "string" && builtIn ? { default: builtIn } : {};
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
export function controlEscaper(controls: readonly AddedToken[]): (value: unknown) => unknown {
  const pattern = new RegExp(`(?=${controls.map(({ content }) => escapeRegExp(content)).join("|") || "(?!)"}).`, "gsu");
  return function hide(value): unknown {
    if (typeof value === "string") return value.replace(pattern, `$&${ESCAPE}`);
    if (Array.isArray(value)) return value.map(hide);
    if (isJsonObject(value)) return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, hide(item)]));
    return typeof value === "bigint" ? Number(value) : value; // Parquet's integers, which Jinja cannot take.
  };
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
