// Our Jinja against transformers': every template that TRL ships, and the corners of the language.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import type { Message } from "../../src/data/chat/chat.ts";
import { compileJinja } from "../../src/data/chat/jinja.ts";
import { toolValueAdapter } from "../../src/data/chat/tool-calls.ts";
import { Float, jsonDumps, objectOf } from "../../src/io/records/values.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { runPython } from "./python.ts";

const date = "2025-03-07";
const turn = (role: string, content: unknown, rest = {}) => ({ role, content, ...rest });
const [system, user, answer] = [
  turn("system", " Be brief.\n"),
  turn("user", " <b>ș</b> 😀\n"),
  turn("assistant", "Hi "),
];
const years = objectOf([
  ["2025", 1],
  ["2024", 2],
]);
const values = {
  on: true,
  note: null,
  deg: new Float(20),
  id: 12345678901234567891n,
  tiny: 1e-7,
  years,
  at: ["it's", 'ș"\n'],
};
const properties = {
  port: { type: "string", description: "Where <it> is", enum: ["Hull", "Brăila"] },
  deg: { type: "number", description: "Warmth", default: new Float(20), nullable: true },
  at: { type: "array", description: "Times", items: { type: "object", properties: { h: { type: "integer" } } } },
  id: { type: ["integer", "null"], description: "An id" },
};
const parameters = { type: "object", properties, required: ["port"] };
const tools = [{ type: "function", function: { name: "tide", description: "The tide.", parameters } }];
const call = (args: unknown, id = "call00001") => ({
  id,
  type: "function",
  function: { name: "tide", arguments: args },
});
const calling = (...tool_calls: unknown[]) => turn("assistant", "", { tool_calls });
const result = (content: unknown, tool_call_id = "call00001") => turn("tool", content, { name: "tide", tool_call_id });
const reasoned = turn("assistant", "Yes.", { reasoning_content: "\nHm.\n", thinking: "\nHm.\n" });
const inline = turn("assistant", "<think>\nHm.\n</think>\n\n Yes.");
const parts = (text: string) => [{ type: "text", text }];

const CHATS = [
  { messages: [user], add_generation_prompt: true },
  { messages: [user, answer] },
  { messages: [system, user, answer, user, answer] },
  { messages: [system, user, answer, user], add_generation_prompt: true, enable_thinking: false },
  { messages: [user, reasoned, user, reasoned], enable_thinking: true },
  { messages: [system, user, inline, user, inline] },
  { messages: [system, user], tools, add_generation_prompt: true },
  { messages: [user, calling(call(values))], tools },
  { messages: [user, calling(call('{"port":"Hull"}')), result("3 m"), answer], tools },
  { messages: [system, user, { ...calling(call({})), ...reasoned }, result(values), reasoned, user, answer], tools },
  {
    messages: [
      user,
      calling(call({ port: "Hull" }), call(years, "call00002")),
      result("1"),
      result("2", "call00002"),
      answer,
    ],
    tools,
  },
  { messages: [turn("user", [{ type: "image" }, ...parts("What?")]), turn("assistant", parts("A cat."))] },
].map((chat) => ({
  bos_token: "<s>",
  eos_token: "</s>",
  tools: null,
  documents: null,
  add_generation_prompt: false,
  ...chat,
}));

const variables = { messages: [user, answer], v: values, s: "\x1f a😀 b-c,d\r\ne\ufeff", n: [3, 1, 2] };
const EXPRESSIONS = String.raw`
v; v | string; v | tojson; v | tojson(indent=2, sort_keys=true); v | tojson(true, separators=(',', ':')); [[], {}] | tojson(indent=0)
none | string; nothing | upper; nothing | length; nothing.x; nothing + 'a'; nothing | tojson; v.note.x; 'a' + v; 'a' + 1; 'a' ~ none ~ true
[s]; (1, 'a'); v.years | items | list; v.years | dictsort; {2: 'b', 1: 'a'} | dictsort; {1: 2}[1]; {1: 2} | tojson; dict(a=1, **v.years)
v.get('note', 1); v.get('x'); v.get('x', 1); v.items() | list | first; {'items': 1}['items']; {'items': 1}.items is callable; v.update({})
s | trim | list; s | length; s[3]; s[-2:]; s[::-1]; n[1::-1]; n[:0:-2]; n[5:]; n[-9:2]; n[9]; n.0; s.length is defined; s.find('b')
s.split(); s.split(none, 1); s.split(',', maxsplit=0); s.rsplit(' ', 1); s.splitlines(); s.partition('-'); s.title(); s | title; 'aB' | capitalize
'😀a😁'.strip('😀'); '\n a\n'.lstrip('\n'); 'aaa'.replace('a', '$&', 2); s.startswith(('x', '\x1f')); '-'.join(['a', 'b']); 'a\n\nb\n' | indent(2, true)
'{} {x} {{}}'.format(1.0, x=none); '%s %d%%' % ('a', 2.5); '%s' | format(true); 'ab' * 2; 2 * [1]; n + n; 'a' + 1 ~ 'b'; (1 + 2) ~ 'b'
7 / 2; 4 / 2; -7 // 2; -7 % 3; 2 ** 3; 2 ** -1; 1 / 0; 1.0 + 1; true + 1; -v.deg; 10000000000.0 * 1000000; '3.7' | int; 'x' | int; '2' | float; -2 | abs; v.id | int
1 == 1.0; '1' == 1; none == nothing; 0 == ''; n == [3, 1, 2]; v.years == {'2024': 2, '2025': 1}; 3 > 2 > 1; (3 > 2) > 1; 'a' < 'b'; 'a' < 1
'a' in nothing; 'a' in none; nothing in n; [1] in [[1]]; 'note' in v; 1 in 'a'; not {}; 0.0 or 'x'; 'x' if nothing; '' | default('x', true); none | default('x')
none is iterable; v is iterable; nothing is sequence; true is number; v.deg is integer; v.deg is float; 0 is sameas false; 4 is not divisibleby 3; 1 is in n; v.on is eq v.on
n | sort(reverse=true); ['b', 'A', 'a'] | sort; ['b', 'A', 'a'] | unique | list; n | max; n | min; n | sum; n | last; n | reverse | list; [true, none] | join(', ')
n | select('odd') | list; n | reject('>', 1) | list; n | map('string') | list; 1 if [] | select else 2; messages | map(attribute='role') | join
messages | selectattr('role', 'in', ['user']) | list; messages | selectattr('x', 'undefined') | list | length; none | selectattr('x') | list
range(3) | list; range(5, 0, -2) | list; range(1000000) | length; raise_exception('no'); strftime_now('%A %a %-d %d %B %b %m %Y %y %H:%M %I%p %%')`;
const SNIPPETS = [
  ...EXPRESSIONS.trim()
    .split(/; |\n/)
    .map((expression) => `{{ ${expression} }}`),
  "{% for i in n %}a{% if i == 3 %}b{% continue %}{% endif %}c{% if i == 1 %}d{% break %}{% endif %}{% endfor %}",
  "{% for c in 'a😀' %}{{ c }}{{ loop.revindex }}{{ loop.cycle('x', 'y') }}{% endfor %}{% for c in nothing %}{% else %}none{% endfor %}",
  "{% for i in n if i > 1 %}{{ loop.index }}{{ loop.previtem }}{{ loop.last }}{% endfor %}",
  "{% set x = 0 %}{% for i in n %}{{ x }}{% set x = i %}{{ x }}{% endfor %}{{ x }}",
  "{% set ns = namespace(x=0) %}{% for k, i in v.years.items() %}{% set ns.x = ns.x + i %}{% endfor %}{{ ns.x }}",
  "{% set v.x = 1 %}",
  "{% macro m(a, b=a) %}{{ a }}{{ b }}{{ varargs }}{{ kwargs }}{% endmacro %}{{ m(1) }}{{ m(1, none, 3, c=4) }}",
  "{% macro m() %}[{{ caller(1) }}]{% endmacro %}{% call(x) m() %}{{ x }}{% endcall %}",
  "{% set x %} a {% endset %}{% filter upper %}{{ x }}b{% endfilter %}",
  "  {% if true %}\r\n  a\r\n  {# c #}\n {{ '%}\n  {% -}\n' }} {% endif %} \n\t{%+ if true +%}\nb {%- endif -%}  c\n\n",
  "a\n  {% generation %}\n{% set x = 1 %} b {%- endgeneration %}\n{{ x }}",
];

/** A refusal gives null. */
function attempt<Result>(action: () => Result): Result | null {
  try {
    return action();
  } catch {
    return null;
  }
}

test("templates give transformers' text, and refuse what it refuses", () => {
  const file = join(temporaryFolder(), "given.json");
  writeFileSync(file, jsonDumps({ date, chats: CHATS, snippets: SNIPPETS, variables }));
  const expected: { templates: { name: string; source: string; texts: (string | null)[] }[]; snippets: unknown[] } =
    JSON.parse(runPython(new URL("chat_templates_oracle.py", import.meta.url), [file]));

  for (const [i, source] of SNIPPETS.entries()) {
    expect
      .soft(
        attempt(() => compileJinja(source, date)(variables)),
        source,
      )
      .toBe(expected.snippets[i]);
  }
  for (const { name, source, texts } of expected.templates) {
    const render = compileJinja(source, date);
    for (const [i, chat] of CHATS.entries()) {
      expect
        .soft(
          attempt(() => render(chat)),
          `${name}, chat ${i}`,
        )
        .toBe(texts[i]);
    }

    // Arguments and results give the same text in either form, with no JSON inside JSON.
    const adapt = toolValueAdapter((messages) => attempt(() => render({ ...CHATS[1], messages })) ?? "");
    const [fromText, fromObject] = ['{"port": "Hull"}', { port: "Hull" }].map((args) => {
      const messages = [user, calling(call(args)), { ...result('{"m": 3}'), isJson: true }] as Message[];
      return attempt(() => render({ ...CHATS[1], tools, messages: messages.map(adapt) })) ?? "";
    });
    expect.soft(fromText, name).toBe(fromObject);
    expect.soft(fromText, name).not.toContain('\\"');
  }
  const rendered = expected.templates.flatMap(({ texts }) => texts).filter((text) => text !== null);
  expect({ templates: expected.templates.length, rendered: rendered.length }).toEqual({
    templates: 202,
    rendered: 2073,
  });
});
