import { expect, test } from "vitest";
import { compileJinja } from "../../src/data/chat/jinja.ts";
import { jsonLoads } from "../../src/io/records/values.ts";

test("long chats render, even when each turn looks at all the later ones", () => {
  const render = compileJinja(`{% for m in messages %}{% for i in range(loop.index, messages | length) %}
    {%- if messages[i].role == 'tool' %}!{% endif %}{% endfor %}{{ m.content.replace('a', 'b') | trim }}{% endfor %}`);
  const chat = (turns: number, length: number) => Array(turns).fill({ role: "user", content: "a".repeat(length) });
  expect(render({ messages: chat(500, 200) })).toHaveLength(100_000);
  expect(render({ messages: chat(1, 5e6) })).toHaveLength(5e6);
});

test("a template reaches nothing of JavaScript's", () => {
  const subjects = ["''", "[]", "{}", "(1)", "messages", "messages[0]", "range", "''.upper", "namespace()"];
  const keys = ["constructor", "__proto__", "prototype", "__class__", "call", "toString", "value", "builtins"];
  const reaches = subjects.flatMap((subject) => keys.flatMap((key) => [`${subject}.${key}`, `${subject}['${key}']`]));
  for (const reach of [...reaches, "constructor", "globalThis", "process", "Function", "__proto__"]) {
    expect(compileJinja(`{{ ${reach} is defined }}`)({ messages: [{ role: "user" }] }), reach).toBe("False");
  }
});

test.each([
  ["{% for i in [1, 2, 3] %}a{% if i == 1 %}{% continue %}{% endif %}b{% break %}{% endfor %}", "aab"],
  ["{{ v.on }} {{ v.no }} {{ 'v=' ~ v }}", "True None v={'on': True, 'no': None, '9': 3.0, '1': 98765432109876543210}"],
  ['a\n  {% raw %}{{ "\\n" }}\n  {% endraw %}\nb {%- raw -%} {% if %} {%- endraw %}', 'a\n{{ "\\n" }}\nb{% if %}'],
  ["{{ v | tojson }}", '{"on": true, "no": null, "9": 3.0, "1": 98765432109876543210}'],
  ["{{ {'k': [1]} | string }}{{ none | string }}{{ missing | upper }}", "{'k': [1]}None"],
  ["{% for c in 'a😀' %}({{ c }}){% endfor %}", "(a)(😀)"],
  ["{{ strftime_now('%A %d %b %Y') }}", "Thursday 29 Feb 2024"],
])("%s is rendered as in Python", (source, text) => {
  const v = jsonLoads('{"on": true, "no": null, "9": 3.0, "1": 98765432109876543210}');
  expect(compileJinja(source, "2024-02-29")({ v })).toBe(text);
});

test.each([
  ["{{ 'a' + {} }}", "cannot apply + to a string and a dict"],
  ["{{ missing.name }}", '"missing" is undefined'],
  ["{{ 'a' | wordwrap }}", '"wordwrap" is not supported'],
  ["{{ range(10 ** 9) }}", "a range of 1000000000"],
  ["{% set r = range(99999) %}{% for i in r %}{% for j in r %}{% break %}{% endfor %}{% endfor %}", "still running"],
  ["{% macro m(x) %}{{ m(x + x) }}{% endmacro %}{{ m([1]) }}", "still running"],
  ["{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "call stack"],
])("%s ends with an error", (source, message) => {
  expect(() => compileJinja(source)({})).toThrow(message);
});
