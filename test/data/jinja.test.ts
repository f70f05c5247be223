import { Template } from "@huggingface/jinja";
import { expect, test } from "vitest";
import { compileJinja } from "../../src/data/chat/jinja.ts";
import { runCapped } from "../support/capped.ts";

const repeated = (times: number, body: string) => `{% for _ in range(${times}) %}${body}{% endfor %}`;
/** Leaves ns.x as `start` after it has grown so many times. */
const grown = (start: string, times: number, next: string) =>
  `{% set ns = namespace(x=${start}) %}${repeated(times, `{% set ns.x = ${next} %}`)}`;
const LONG = grown("'a\\n'", 17, "ns.x + ns.x");

const RUNAWAYS = {
  "a huge range": "{{ range(10000000000) | length }}",
  "empty loops in loops": `{% set r = range(99999) %}${"{% for a in r %}".repeat(3)}${"{% endfor %}".repeat(3)}`,
  "comments in a loop": repeated(99999, repeated(99, "{# #}".repeat(999))),
  "text in a loop": repeated(99999, "a".repeat(9999)),
  "dates in a loop": repeated(999, repeated(999, "{% set _ = strftime_now('%d') %}")),
  "a macro without end": "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
  "a macro that forks": "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(60) }}",
  "a text that doubles": grown("'a'", 99, "ns.x ~ ns.x"),
  "a list that doubles": grown("[1]", 99, "ns.x + ns.x"),
  "a list that holds one twice": `${grown("[1]", 99, "[ns.x, ns.x]")}{{ ns.x | tojson }}`,
  "a namespace that holds itself": "{% set ns = namespace() %}{% set ns.x = ns %}{{ ns }}",
  "a text in each place of itself": `${LONG}{{ ns.x.replace('', ns.x) | length }}`,
  "the same under another name": `${LONG}{% set f = ns.x['rep' + 'lace'] %}{{ f('', ns.x) | length }}`,
  "a text joined by itself": `${LONG}{{ ns.x | join(ns.x) | length }}`,
  "a wide indent": `${LONG}{% filter indent(4000) %}{{ ns.x }}{% endfilter %}`,
  "a wide indent in JSON": "{{ range(9999) | tojson(indent=50000) | length }}",
  "a long output": repeated(9999, "a".repeat(999)),
};

test("a template that runs away is refused, in little time and memory", () => {
  const printed = runCapped(`
    import { chatFormat, withChatTemplate } from "./src/data/chat/chat.ts";
    import { byteTokenizer } from "./src/data/tokenizers/tokenizer.ts";
    const use = (source) => () => chatFormat(withChatTemplate(byteTokenizer(), source + "{{ messages[0].content }}"));
    for (const source of ${JSON.stringify(Object.values(RUNAWAYS))}) await refusal(use(source));
    await refusal(use("a".repeat(300000)));
    await refusal(use("{{ " + "(".repeat(100000)));
  `).split("\n");
  for (const [index, name] of Object.keys(RUNAWAYS).entries()) expect(printed[index], name).toContain("over the limit");
  expect(printed.slice(-2)).toEqual([
    expect.stringContaining("over 262144"),
    expect.stringContaining("cannot be used"),
  ]);
});

test("a text cannot be multiplied", () => {
  expect(() => compileJinja("{{ 'a' * 10000000000 }}")({})).toThrow('Unknown operator "*"');
});

test("long chats pass, even when each turn looks at all the later ones", () => {
  const render = compileJinja(`{% for m in messages %}{% for i in range(loop.index, messages | length) %}
    {%- if messages[i].role == 'tool' %}!{% endif %}{% endfor %}{{ m.content.replace('a', 'b') | trim }}{% endfor %}`);
  const chat = (turns: number, length: number) => Array(turns).fill({ role: "user", content: "a".repeat(length) });
  expect(render({ messages: chat(500, 200) })).toHaveLength(100_000);
  expect(render({ messages: chat(1, 5e6) })).toHaveLength(5e6);
});

test.each([
  "{{ range(3) }}{{ range(5, 1, -2) }}{{ range(1, 8, 3) }}{{ range(3, 1) }}{{ [True, false, None] }}",
  "{{ strftime_now('%Y') }}{% filter upper %}a{{ x }}{% endfilter %}{{ x.split('b') | join('--') }}",
  "{% macro f() %}{% filter trim %} {{ caller() }} {% endfilter %}{% endmacro %}{% call f() %}in{% endcall %}",
  "{% for i in [] %}a{% else %}b{% endfor %}{% for i in range(9) %}{% if i > 2 %}{% break %}{% endif %}{{ i }}{% endfor %}",
  "{% set y %}a{% if not x %}b{% elif x %}c{% endif %}{% endset %}{{ {y: x[1:]} | tojson(indent=2) }}",
])("counting changes nothing in %s", (source) => {
  expect(compileJinja(source)({ x: "abc" })).toBe(new Template(source).render({ x: "abc" }));
});

test("a template reaches nothing of JavaScript's", () => {
  const subjects = ["''", "[]", "{}", "(1)", "messages", "messages[0]", "range", "''.upper", "namespace()", "_strip"];
  const keys = ["constructor", "__proto__", "prototype", "__class__", "call", "toString", "value", "builtins"];
  const reaches = subjects.flatMap((subject) => keys.flatMap((key) => [`${subject}.${key}`, `${subject}['${key}']`]));
  for (const reach of [...reaches, "constructor", "globalThis", "process", "Function", "__proto__"]) {
    expect(compileJinja(`{{ ${reach} is defined }}`)({ messages: [{ role: "user" }] }), reach).toBe("false");
  }
});
