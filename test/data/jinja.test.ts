import { expect, test } from "vitest";
import { compileJinja } from "../../src/data/chat/jinja.ts";

test("long chats render, even when each turn looks at all the later ones", () => {
  const render = compileJinja(`{% for m in messages %}{% for i in range(loop.index, messages | length) %}
    {%- if messages[i].role == 'tool' %}!{% endif %}{% endfor %}{{ m.content.replace('a', 'b') | trim }}{% endfor %}`);
  const chat = (turns: number, length: number) => Array(turns).fill({ role: "user", content: "a".repeat(length) });
  expect(render({ messages: chat(500, 200) })).toHaveLength(100_000);
  expect(render({ messages: chat(1, 5e6) })).toHaveLength(5e6);
});

test("a template reaches nothing of JavaScript's", () => {
  const subjects = ["''", "[]", "{}", "(1)", "messages", "messages[0]", "range", "''.upper", "namespace()", "_strip"];
  const keys = ["constructor", "__proto__", "prototype", "__class__", "call", "toString", "value", "builtins"];
  const reaches = subjects.flatMap((subject) => keys.flatMap((key) => [`${subject}.${key}`, `${subject}['${key}']`]));
  for (const reach of [...reaches, "constructor", "globalThis", "process", "Function", "__proto__"]) {
    expect(compileJinja(`{{ ${reach} is defined }}`)({ messages: [{ role: "user" }] }), reach).toBe("false");
  }
});
