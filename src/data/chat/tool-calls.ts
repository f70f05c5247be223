// A call's arguments and a tool's result come as objects or as JSON text, and templates differ in which they take.
// Given the wrong one, a template fails, or writes JSON inside JSON: "{\"port\": \"Hull\"}". So each is probed with both.

import { InputError } from "../../errors.ts";
import { jsonDumps, jsonLoads } from "../../io/records/values.ts";
import { isJsonObject } from "../../io/text.ts";
import type { Message } from "./conversation.ts";

const SAMPLE = { key: "value" };
const SAMPLE_TEXT = jsonDumps(SAMPLE);
/** Mistral's templates insist on nine characters. */
const SAMPLE_ID = "call00000";

/**
 * Gives a message's arguments or result the form that a template takes. `probe` renders a chat, or gives "" if the
 * template refuses it. This is the last change before rendering: a result's `content` may come back as an object.
 */
export function toolValueAdapter(probe: (messages: unknown) => string): (message: Message) => Message {
  function render(args: unknown, ...results: unknown[]): string {
    const call = { id: SAMPLE_ID, type: "function", function: { name: "f", arguments: args } };
    return probe([
      { role: "user", content: "turn0" },
      { role: "assistant", content: "", tool_calls: [call] },
      ...results.map((content) => ({ role: "tool", name: "f", tool_call_id: SAMPLE_ID, content })),
    ]);
  }
  const [asText, asObject] = [render(SAMPLE_TEXT), render(SAMPLE)];
  // A template with a syntax of its own for arguments, as Gemma's has, can write it only from an object.
  const hasOwnSyntax = asObject !== "" && asObject !== asText && !asObject.includes("{'key': 'value'}");
  const takesText = asText.includes(SAMPLE_TEXT) && !hasOwnSyntax;
  const needsArguments = (asText || asObject) !== "" && render(undefined) === "";
  const quotesResults = !render({}, SAMPLE_TEXT).includes(SAMPLE_TEXT) && render({}, SAMPLE).includes(SAMPLE_TEXT);

  function adaptCall(call: unknown): unknown {
    if (!isJsonObject(call)) return call;
    if (isJsonObject(call.function)) return { ...call, function: adaptCall(call.function) };
    const given = call.arguments ?? (needsArguments ? {} : undefined);
    if (given === undefined) return call;
    if (typeof given === "string") {
      // An empty text, or one that is encoded twice, is no JSON object as it stands.
      if (takesText && !/^\s*("|$)/.test(given)) return call;
      const parsed = parseArguments(call.name, given);
      return { ...call, arguments: takesText ? jsonDumps(parsed) : parsed };
    }
    return { ...call, arguments: takesText && !asObject ? jsonDumps(given) : given };
  }

  return (message) => {
    if (message.tool_calls) return { ...message, tool_calls: message.tool_calls.map(adaptCall) };
    if (!message.isJson) return message;
    const { isJson: _, ...result } = message;
    return quotesResults && result.role === "tool"
      ? { ...result, content: jsonLoads(result.content) as string }
      : result;
  };
}

function parseArguments(name: unknown, text: string): unknown {
  try {
    const value = text.trim() ? jsonLoads(text) : {};
    return typeof value === "string" ? parseArguments(name, value) : value; // Some exports encode them twice.
  } catch (cause) {
    throw new InputError(`the arguments of the call to "${name}" are not valid JSON`, { cause });
  }
}
