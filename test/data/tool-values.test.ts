// Tool calls, their results and other data, from a row's JSON to the text that a template writes.

import { expect, test } from "vitest";
import type { Message } from "../../src/data/chat/chat.ts";
import { compileJinja } from "../../src/data/chat/jinja.ts";
import { readCell } from "../../src/data/chat/messages.ts";
import { toolValueAdapter } from "../../src/data/chat/tool-calls.ts";
import { jsonLoads } from "../../src/io/records/values.ts";

/** `call` is how the template writes the arguments `a`, and `result` how it writes a tool's content `r`. */
function rendered(message: string, call = "a | tojson", result = "r"): string {
  const template =
    compileJinja(`{% for m in messages %}{% set r = m.content %}{{ (${result}) if m.role == 'tool' else r }}
    {%- for c in m.tool_calls %}{% set a = c.function.arguments %}{{ c.function.name }} {{ ${call} }}{% endfor %}{% endfor %}`);
  const adapt = toolValueAdapter((messages) => {
    try {
      return template({ messages });
    } catch {
      return "";
    }
  });
  return template({ messages: (readCell([jsonLoads(message)], "messages") as Message[]).map(adapt) });
}

const calling = (args: string) =>
  `{"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": ${args}}}]}`;
const [OBJECT, TEXT] = ['{"kg": 2.0}', JSON.stringify('{"kg":2.0}')];

test.each([
  ["a | tojson", TEXT, OBJECT],
  ["a | tojson", JSON.stringify(TEXT), OBJECT],
  ["a | tojson", '""', "{}"],
  ["a | tojson", "null", "{}"],
  ["a if a is string else a | tojson", TEXT, '{"kg":2.0}'],
  ["a if a is string else a | items | map('join', '=') | join", TEXT, "kg=2.0"],
  ["a", TEXT, '{"kg":2.0}'],
  ["'' + a", TEXT, '{"kg":2.0}'],
  ["'' + a", OBJECT, OBJECT],
])("{{ %s }} writes the arguments %s as %s", (call, args, text) => {
  expect(rendered(calling(args), call)).toBe(`f ${text}`);
});

test("arguments that are cut short are refused", () => {
  expect(() => rendered(calling('"{\\"kg\\": "'))).toThrow('the call to "f" are not valid JSON');
});

test.each([
  `"content": null, "function_call": {"name": "f", "arguments": ${TEXT}}`,
  `"tool_calls": [{"name": "f", "args": ${OBJECT}, "id": "1"}]`,
  `"tool_calls": ${JSON.stringify(`{"name": "f", "parameters": ${OBJECT}}`)}`,
])("%s is a tool call", (fields) => {
  expect(rendered(`{"role": "assistant", ${fields}}`)).toBe(`f ${OBJECT}`);
});

test.each([
  '{"value": 1.0, "unit": "m"}',
  '{"text": "a"}',
  '{"type": "city", "name": "Iași"}',
  '[{"type": "text", "text": "a", "score": 1}]',
  '["a", "b"]',
  "[2, 71]",
  "[]",
])("the result %s stays whole", (result) => {
  const message = `{"role": "tool", "content": ${result}}`;
  expect([rendered(message), rendered(message, undefined, "r | tojson")]).toEqual([result, result]);
});

test("typed parts are text, and other content is data", () => {
  expect(rendered('{"role": "tool", "content": [{"type": "text", "text": "a"}]}')).toBe("a");
  expect(rendered('{"role": "assistant", "content": {"value": 1, "unit": "m"}}')).toBe('{"value": 1, "unit": "m"}');
});

test("an answer keeps its form", () => {
  for (const answer of ['{"from": "Oslo", "to": "Bodø"}', '["a", "b"]', "2.0", "98765432109876543210"]) {
    expect(readCell(jsonLoads(answer), "completion")).toBe(answer);
  }
  const reply = '{"role": "assistant", "content": "a"}';
  expect(readCell(reply, "completion")).toBe(reply);
  expect(readCell(reply, "completion", true)).toEqual([JSON.parse(reply)]);
  expect(() => readCell([{ role: "assistant", text: "a" }], "completion")).toThrow('"role" and "content"');
});
