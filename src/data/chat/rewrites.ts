// Fits a chat to a template, so that none of its text is lost. Templates have no place for some things, and drop them
// in silence or raise an error: Gemma's has no system role, and Llama 3's no tools or reasoning. Each of those is
// rewritten into something that the template does write.
//
// Templates declare nothing about themselves. So they are tried on a sample chat of the same shape, whose texts are
// unique markers.

import { jsonDumps, jsonLoads } from "../../io/records/values.ts";
import { isJsonObject } from "../../io/text.ts";
import { memoize } from "../tokenizers/memoize.ts";
import { type Message, type Part, Refusal, type Variables } from "./conversation.ts";
import { toolValueAdapter } from "./tool-calls.ts";

export interface Chat {
  messages: readonly Message[];
  variables: Variables;
}

type Render = (messages: readonly Message[], variables: Variables, addGenerationPrompt: boolean) => string;
type Rewrite = (chat: Chat) => Chat;

export const REASONING_FIELDS = ["reasoning_content", "thinking", "reasoning"];
const CACHED_SHAPES = 1024;

const keep: Rewrite = (chat) => chat;

/** For each thing that a template may lack, the ways to write it. The first is the best, and the last is the safest. */
const CHOICES: Rewrite[][] = [
  [keep, eachMessage(resultAsUser), eachMessage(callsAsText), eachMessage((one) => callsAsText(resultAsUser(one)))],
  [keep, ...REASONING_FIELDS.map((field) => eachMessage(reasoningAs(field))), eachMessage(reasoningAsText)],
  [keep, eachMessage(otherRoleAsUser)],
  [keep, toolsAsFunctions, toolsAsText],
  [keep, joinNeighbours("system"), eachMessage(laterSystemAsUser)],
  [keep, systemInQuestion],
  [keep, joinNeighbours("user")],
];

/** Makes a function that rewrites chats as little as `render` allows. A preference pair's two are rewritten alike. */
export function chatFitter(render: Render): (chats: readonly Chat[]) => Chat[] {
  const apply = (rewrites: Rewrite[], chat: Chat): Chat => rewrites.reduce((done, rewrite) => rewrite(done), chat);
  const choose = memoize((shape: string): Rewrite[] => {
    const samples = jsonLoads(shape) as Chat[];
    const works = (rewrites: Rewrite[]): boolean => samples.every((chat) => writesAll(render, apply(rewrites, chat)));
    if (works([])) return [];
    const chosen = CHOICES.map((ways) => ways[ways.length - 1]);
    // If nothing helps, rendering the real chat reports the template's own error, or the text that it loses.
    if (!works(chosen)) return chosen;
    for (const [i, ways] of CHOICES.entries())
      chosen[i] = ways.find((way) => way === chosen[i] || works(chosen.with(i, way))) as Rewrite;
    return chosen;
  }, CACHED_SHAPES);
  return (chats) => {
    const rewrites = choose(jsonDumps(chats.map(sampleOf)));
    return chats.map((chat) => apply(rewrites, chat));
  };
}

function sampleOf({ messages, variables }: Chat): Chat {
  let count = 0;
  const marker = (): string => `marker${count++}x`;
  // Mistral's templates check the length of a call's id.
  const idLike = (id: unknown): string | undefined => (typeof id === "string" ? "0".repeat(id.length) : undefined);
  const samples = messages.map((message) => ({
    role: message.role,
    content: message.content.trim() || message.parts ? marker() : "",
    ...Object.fromEntries(REASONING_FIELDS.filter((field) => message[field]).map((field) => [field, marker()])),
    name: message.name && "name",
    tool_call_id: idLike(message.tool_call_id),
    tool_calls: message.tool_calls?.map((call) => ({
      id: idLike(isJsonObject(call) && call.id),
      type: "function",
      function: { name: marker(), arguments: { key: marker() } },
    })),
  }));
  if (!Array.isArray(variables.tools)) return { messages: samples, variables };
  const properties = { [marker()]: { type: "string", description: "text" } };
  const tool = { name: marker(), description: marker(), parameters: { type: "object", properties, required: [] } };
  return { messages: samples, variables: { ...variables, tools: [variables.tools[0]?.function ? wrap(tool) : tool] } };
}

/** Whether each answer of a sample is written when it is the last turn, and what it answers when it is generated. */
function writesAll(render: Render, { messages, variables }: Chat): boolean {
  function writes(end: number, addGenerationPrompt: boolean, expected: unknown): boolean {
    const text = render(messages.slice(0, end), variables, addGenerationPrompt);
    // A <think> block that the template cuts from an answer is put back later, in answers.ts.
    const outsideThinking = jsonDumps(expected).replace(/<think>.*?<\/think>/g, "");
    return (outsideThinking.match(/marker\d+x/g) ?? []).every((marker) => text.includes(marker));
  }
  const standing = [variables.tools ?? [], messages.filter(({ role }, i) => i === 0 && role === "system")];
  const tried = new Set<string>();
  try {
    for (let [start, turn] = [0, 1]; turn <= messages.length; turn++) {
      const answer = messages.at(turn);
      if (answer && answer.role !== "assistant") continue;
      const asked = messages.slice(start, turn).filter(({ role }) => role !== "assistant");
      const shape = jsonDumps([start === 0, asked, answer ?? null]).replace(/\d/g, "");
      start = turn + 1;
      if (tried.has(shape) || (!answer && asked.length === 0)) continue;
      tried.add(shape);
      if (!writes(turn, true, [standing, asked]) || (answer && !writes(turn + 1, false, answer))) return false;
    }
    return true;
  } catch (error) {
    if (error instanceof Refusal) throw error;
    return false;
  }
}

function eachMessage(change: (message: Message, turn: number) => Message): Rewrite {
  return ({ messages, variables }) => ({ messages: messages.map(change), variables });
}

function resultAsUser(message: Message): Message {
  return message.role === "tool" ? { ...message, role: "user" } : message;
}

function laterSystemAsUser(message: Message, turn: number): Message {
  return message.role === "system" && turn > 0 ? { ...message, role: "user" } : message;
}

function otherRoleAsUser(message: Message): Message {
  if (["system", "user", "assistant", "tool"].includes(message.role)) return message;
  return join({ role: "user", content: `${message.role}:` }, message, " ");
}

/** A template that renders nothing takes no arguments as text, so this parses them. */
const withParsedArguments = toolValueAdapter(() => "");

function callsAsText(message: Message): Message {
  if (!message.tool_calls) return message;
  const { tool_calls: calls = [], ...rest } = withParsedArguments(message);
  const written = calls.map((call) =>
    jsonDumps((isJsonObject(call) && call.function) || call, { separators: [",", ":"] }),
  );
  return { ...rest, content: [message.content, ...written].filter(Boolean).join("\n") };
}

function splitReasoning(message: Message): [reasoning: string, rest: Message] {
  const texts = REASONING_FIELDS.map((field) => message[field] || "");
  const written = texts.map((text) => (typeof text === "string" ? text.trim() : jsonDumps(text)));
  const rest = Object.entries(message).filter(([key]) => !REASONING_FIELDS.includes(key));
  return [[...new Set(written)].filter(Boolean).join("\n\n"), Object.fromEntries(rest) as Message];
}

function reasoningAs(field: string): (message: Message) => Message {
  return (message) => {
    const [reasoning, rest] = splitReasoning(message);
    return reasoning ? { ...rest, [field]: reasoning } : message;
  };
}

/** In the form that Qwen3 and DeepSeek-R1 generate. */
export function reasoningAsText(message: Message): Message {
  const [reasoning, rest] = splitReasoning(message);
  const isRepeated = message.content.includes("</think>") && message.content.includes(reasoning);
  return !reasoning || isRepeated ? rest : { ...rest, content: `<think>\n${reasoning}\n</think>\n\n${rest.content}` };
}

function wrap(tool: unknown): unknown {
  return isJsonObject(tool) && tool.function ? tool : { type: "function", function: tool };
}

/** ShareGPT lists bare functions, and some templates read only OpenAI's form. */
function toolsAsFunctions({ messages, variables }: Chat): Chat {
  const { tools } = variables;
  return { messages, variables: Array.isArray(tools) ? { ...variables, tools: tools.map(wrap) } : variables };
}

function toolsAsText({ messages, variables: { tools, ...variables } }: Chat): Chat {
  if (!tools) return { messages, variables };
  const listed = { role: "system", content: `Tools:\n${jsonDumps(tools)}` };
  const [first, ...rest] = messages;
  return { messages: first.role === "system" ? [join(first, listed), ...rest] : [listed, ...messages], variables };
}

/** As Gemma 3's own template does it. */
function systemInQuestion(chat: Chat): Chat {
  const [first, second, ...rest] = chat.messages;
  if (first?.role !== "system") return chat;
  const asUser = { ...first, role: "user" };
  const messages = second?.role === "user" ? [join(asUser, second), ...rest] : chat.messages.with(0, asUser);
  return { ...chat, messages };
}

/** For templates whose roles must alternate. */
function joinNeighbours(role: string): Rewrite {
  return ({ messages, variables }) => {
    const joined: Message[] = [];
    for (const message of messages) {
      const isRepeat = message.role === role && joined.at(-1)?.role === role;
      joined.push(isRepeat ? join(joined.pop() as Message, message) : message);
    }
    return { messages: joined, variables };
  };
}

export function partsOf({ parts, content }: Message): readonly Part[] {
  return parts ?? [{ type: "text", text: content }];
}

function join(first: Message, second: Message, between = "\n\n"): Message {
  const text = first.content && second.content ? between : "";
  const joined = { role: first.role, content: first.content + text + second.content };
  if (!first.parts && !second.parts) return joined;
  return { ...joined, parts: [...partsOf(first), { type: "text", text }, ...partsOf(second)] };
}
