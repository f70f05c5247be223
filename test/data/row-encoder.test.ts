// Every part of a row reaches the model as its author meant it, or the run is refused.

import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { chatPrompt, withChatTemplate } from "../../src/data/chat/chat.ts";
import { Excluded, Refusal } from "../../src/data/datasets/columns.ts";
import { loadSequences } from "../../src/data/datasets/examples.ts";
import { type RowOptions, rowEncoder } from "../../src/data/datasets/row-encoder.ts";
import { byteTokenizer } from "../../src/data/tokenizers/tokenizer.ts";
import { assistant, marked, spelled, system, user } from "./chat-fixtures.ts";

type Options = Partial<RowOptions> & { template?: string };

/** A template from what it writes for each message `m`. */
const each = (turn: string): string =>
  `{% for m in messages %}${turn}{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}`;
const TURN = "{{ m.role }}:{{ m.content }}{{ eos_token }}";
const ALTERNATING = each(
  `{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('alternate') }}{% endif %}${TURN}`,
);
const CUTS_THINKING = each(TURN.replace("m.content", "m.content.split('</think>')[-1]"));

const bytes = byteTokenizer();
const short = (text: string): string => text.replaceAll("<|endoftext|>", "$");
const optionsOf = ({ template = each(TURN), ...options }: Options): RowOptions => ({
  tokenizer: withChatTemplate(bytes, template),
  seqLen: Number.POSITIVE_INFINITY,
  ...options,
});
const sft = (record: object, options: Options = {}): string[] =>
  rowEncoder("sequences", optionsOf(options))(record, {}).rows.map(({ row }) => short(marked(bytes, row)));
const dpo = (record: object, options: Options = {}): string[] =>
  Object.values(rowEncoder("pairs", optionsOf(options))(record, {}).rows[0].row).map((ids) =>
    short(spelled(bytes, ids)),
  );

const [s, q, a, r, b] = [system("Rule"), user("q"), assistant("a"), user("r"), assistant("b")];
const thinking = (answer: object, field = "reasoning_content") => ({ ...answer, [field]: "hm" });
const calling = (...names: string[]) => ({
  ...assistant(""),
  tool_calls: names.map((name) => ({ type: "function", function: { name, arguments: { x: 1 } } })),
});
const result = (content: string) => ({ role: "tool", content });

describe("a template", () => {
  test("that writes the system text only when generating gets it in training too", () => {
    const template = each(`{% if m.role != 'system' %}{{ m.role }}:
      {%- if loop.last and m.role == 'user' %}({{ messages[0].content }}){% endif %}{{ m.content + eos_token }}{% endif %}`);
    expect(sft({ messages: [s, q, a, q, b] }, { template })).toEqual([
      "user:(Rule)q$assistant:«a$»",
      "user:q$assistant:a$user:(Rule)q$assistant:«b$»",
    ]);
    const pair = { prompt: [s, q], chosen: [a], rejected: [b] };
    expect(dpo(pair, { template })).toEqual(["user:(Rule)q$assistant:", "a$", "b$"]);
  });

  test.each([ALTERNATING, each(`{% if m.role != 'system' %}${TURN}{% endif %}`)])(
    "with no system role gets that text in the question, in training and in generation",
    (template) => {
      expect(sft({ messages: [s, q, a] }, { template })).toEqual(["user:Rule\n\nq$assistant:«a$»"]);
      const { ids } = chatPrompt(withChatTemplate(bytes, template), [s, q]);
      expect(short(spelled(bytes, ids))).toBe("user:Rule\n\nq$assistant:");
    },
  );

  test("that cuts reasoning trains it all the same, and cuts it from history", () => {
    const [first, second] = ["<think>b</think>b", "<think>so</think>c"].map(assistant);
    expect(sft({ messages: [q, first, r, second] }, { template: CUTS_THINKING })).toEqual([
      "user:q$assistant:«<think>b</think>b$»",
      "user:q$assistant:b$user:r$assistant:«<think>so</think>c$»",
    ]);
    const pair = { prompt: [q], chosen: [thinking(a)], rejected: [b] };
    expect(dpo(pair, { template: CUTS_THINKING }).slice(1)).toEqual(["<think>\nhm\n</think>\n\na$", "b$"]);
  });

  test("that has no stop token and rewrites history gives a sequence for each answer", () => {
    const template = each(
      "{{ m.role }}:{{ m.reasoning_content if loop.last and m.reasoning_content else '' }}/{{ m.content }}",
    );
    expect(sft({ messages: [q, thinking(a), r, thinking(b)] }, { template })).toEqual([
      "user:/qassistant:«hm/a$»",
      "user:/qassistant:/auser:/rassistant:«hm/b$»",
    ]);
  });

  test.each(["reasoning_content", "thinking", "reasoning"])("gets %s in its own field, or in the answer", (field) => {
    const template = each(TURN.replace(":", ":{% if m.thinking %}({{ m.thinking }}){% endif %}"));
    for (const row of [{ messages: [q, thinking(a, field)] }, thinking({ question: "q", answer: "a" }, field)]) {
      expect(sft(row)).toEqual(["user:q$assistant:«<think>\nhm\n</think>\n\na$»"]);
      expect(sft(row, { template })).toEqual(["user:q$assistant:«(hm)a$»"]);
      expect(sft(row, { columns: { [field]: "none" } })).toEqual(["user:q$assistant:«a$»"]);
    }
  });

  test("whose roles alternate gets tools, calls and two results in a row", () => {
    const row = { messages: [q, calling("f", "g"), result("1"), result("2"), a], tools: [{ name: "f" }] };
    expect(sft(row, { template: ALTERNATING })).toEqual([
      'user:Tools:\n[{"name": "f"}]\n\nq$assistant:«{"name":"f","arguments":{"x":1}}\n{"name":"g","arguments":{"x":1}}$»' +
        "user:1\n\n2$assistant:«a$»",
    ]);
  });

  test("that writes a call in place of the text beside it gets both as text", () => {
    const template = each(
      TURN.replace("m.content", "m.tool_calls[0].function | tojson if m.tool_calls else m.content"),
    );
    expect(sft({ messages: [q, calling("f")] }, { template })[0]).toContain('«{"name": "f", "arguments": {"x": 1}}$»');
    expect(sft({ messages: [q, { ...calling("f"), content: "Wait." }] }, { template })[0]).toContain(
      '«Wait.\n{"name":"f"',
    );
  });

  test("that drops other roles gets them as the user's", () => {
    const template = each(`{% if m.role in ['user', 'assistant'] or loop.first %}${TURN}{% endif %}`);
    expect(sft({ messages: [s, q, { role: "facts", content: "x" }, system("y"), a] }, { template })).toEqual([
      "system:Rule$user:q$user:facts: x$user:y$assistant:«a$»",
    ]);
  });

  test("that raises an error stops the run, unless release 0.1 began it", async () => {
    const sources = [[{ messages: [q, a] }, { messages: [q, a, b] }]];
    const options = optionsOf({ template: ALTERNATING });
    await expect(loadSequences(sources, options)).rejects.toThrow(/Row 2: .*alternate/);
    expect((await loadSequences(sources, { ...options, isFromRelease1: true })).skipped.count).toBe(1);
  });

  test.each(["", '"{}"'])("that writes arguments as they are gets %j as an object's JSON", (text) => {
    const template = each(
      `{% for c in m.tool_calls %}{{ c.function.name }}({{ c.function.arguments }}){% endfor %}${TURN}`,
    );
    const call = { ...a, tool_calls: [{ name: "f", arguments: text }] };
    expect(sft({ messages: [q, call] }, { template })[0]).toContain("f({})");
  });

  test("that still loses text is refused", () => {
    const row = { messages: [user("What does </think> do?"), a] };
    expect(() => sft(row, { template: CUTS_THINKING })).toThrow(Refusal);
    expect(() => sft({ messages: [q, b] }, { template: "{{ messages[0].content }}" })).toThrow("leaves out an answer");
  });
});

describe("columns", () => {
  const row = { system: "Rule", context: "Facts", prompt: "q", response: "a" };

  test("reach a plain prompt, which `chat` sends through the template", () => {
    expect(sft(row)).toEqual(["Rule\n\nFacts\nq«a$»"]);
    expect(sft({ prompt: "Say cat now", context: "cat", input: "at", output: "a" })).toEqual(["Say cat now\nat«a$»"]);
    expect(sft(row, { chat: true })).toEqual(["system:Rule$user:Facts\nq$assistant:«a$»"]);
    expect(sft(row, { columns: { system: "none", context: "none" } })).toEqual(["q«a$»"]);
    expect(dpo({ prompt: "q", chosen: "a", rejected: "b" }, { chat: true })).toEqual(["user:q$assistant:", "a$", "b$"]);
    expect(() => dpo({ chosen: "It is a", rejected: "It is b" }, { chat: true })).toThrow(Refusal);
  });

  test("are all part of an instruction", () => {
    const chat = JSON.stringify([q, a]);
    expect(sft({ instruction: "i", question: "j", input: chat, context: "k", output: "b" })).toEqual([
      `user:i\nj\n${chat}\nk$assistant:«b$»`,
    ]);
  });

  test.each<[object, string]>([
    [{ messages: [q, a], context: "Facts" }, "context"],
    [{ prompt: "q", instruction: "Do it", completion: "a" }, "instruction"],
    [{ prompt: "q", completion: "a", tools: [{ name: "f" }] }, "tools"],
    [{ prompt: "q", completion: "a", history: [["x", "y"]] }, "history"],
    [{ question: "Who is it?", text: "It is Ann.", answer: "Ann" }, "text"],
    [{ question: "q", choices: ["x", "y"], answer: "a" }, "choices"],
    [{ question: "q", solution: "Add them up.", answer: "4" }, "solution"],
    [{ prompt: "Other", chosen: [q, a], rejected: [q, b] }, "prompt"],
    [{ question: "q", sql_context: "CREATE TABLE t", answer: "a" }, "sql_context"],
    [{ question: "q", choices: { text: ["x", "y"] }, answer: "a" }, "choices"],
    [{ question: "q x", A: "x", B: "y", answer: "a" }, "b"],
    [{ question: "q", reasoning_trace: "Add them up.", answer: "4" }, "reasoning_trace"],
    [{ question: "q", kontext: "Ein Satz. ".repeat(20), answer: "a" }, "kontext"],
    [{ text: "A long report.", summary: "In short." }, "summary"],
    [{ prompt: "q", chosen: "a", rejected: "b", chosen_reasoning: "Let me see." }, "chosen_reasoning"],
    [{ messages: [{ ...s, functions: '[{"name": "f"}]' }, q, a] }, "functions"],
    [{ messages: [q, { ...a, thought: "hm" }] }, "thought"],
    [{ messages: [q, { ...a, train_detail: [{ begin_offset: 0, train: false }] }] }, "train_detail"],
    [{ messages: [q, a], weight: "0,5" }, "weight"],
    [{ ask: "Which one?", chosen: "a", rejected: "b" }, "ask"],
  ])("%j is refused by name, until that is dropped", (record, name) => {
    expect(() => sft(record)).toThrow(Refusal);
    expect(() => sft(record)).toThrow(`\`columns: ${name}=none\``);
    expect(sft(record, { columns: { [name]: "none" } })).toHaveLength(1);
  });

  test("of other names and forms are read", () => {
    expect(sft({ sys_prompt: "Rule", question: "q", context: ["x", "y"], answer: "a" })).toEqual([
      "system:Rule$user:q\nx\n\ny$assistant:«a$»",
    ]);
    expect(sft({ question: "q", context: { title: "x" }, answer: "a" })[0]).toContain('q\n{"title": "x"}');
    const messages = [q, { from: "chatgpt", value: "a" }];
    expect(sft({ messages, solution: "Another proof." })).toEqual(["user:q$assistant:«a$»"]);
  });

  test.each([
    { type: "tool_use", name: "f" },
    { type: "text", text: "x", train: false },
  ])("with the part %j are refused", (part) => {
    expect(() => sft({ messages: [q, { ...a, content: [part] }] })).toThrow(Refusal);
  });

  test("of metadata load without a word", () => {
    const metadata = { id: 7, source: "a web site", tags: ["x"], loss: 0, document: "d-1", reasoning: "off" };
    const { rows, notes } = rowEncoder("sequences", optionsOf({}))({ question: "q", answer: "a", ...metadata }, {});
    expect([short(marked(bytes, rows[0].row)), notes]).toEqual(["user:q$assistant:«a$»", []]);
  });

  test.each([[a], [[a]], [[r, b]]])("an answer that looks like messages is text: %j", (answer) => {
    const output = JSON.stringify(answer);
    expect(sft({ instruction: "q", output })).toEqual([`user:q$assistant:«${output}$»`]);
  });

  test("messages that are saved as JSON text are messages on both sides", () => {
    expect(sft({ prompt: JSON.stringify([q]), completion: JSON.stringify([a]) })).toEqual(["user:q$assistant:«a$»"]);
  });

  test("an answer that is an object is its JSON", () => {
    expect(sft({ instruction: "q", output: { city: "Cluj" } })).toEqual(['user:q$assistant:«{"city": "Cluj"}$»']);
  });
});

describe("marks", () => {
  test.each<object>([
    { label: false },
    { kto_tag: false },
    { train: "False" },
    { loss: false },
    { weight: 0 },
    { label: "FALSE " },
    { train: "no" },
    { masked: "True" },
    { loss_mask: 0 },
  ])("%j keeps a row or a turn out of the loss", (mark) => {
    expect(() => sft({ question: "q", answer: "a", ...mark })).toThrow(`"${Object.keys(mark)}"`);
    expect(() => dpo({ prompt: [q], chosen: [{ ...a, ...mark }], rejected: [b] })).toThrow(Excluded);
    expect(sft({ messages: [q, { ...a, ...mark }, r, b] })).toEqual(["user:q$assistant:a$user:r$assistant:«b$»"]);
  });

  test("a numeric label is a class, and so is a label that is the answer", () => {
    expect(sft({ prompt: "q", completion: "a", label: 0 })).toEqual(["q«a$»"]);
    expect(sft({ prompt: "q", label: false }, { columns: { completion: "label" } })[0]).toMatch(/^q«false\$»$/i);
  });

  test.each<object>([
    { messages: [q, a], weight: 2 },
    { messages: [q, { ...a, weight: 0.5 }] },
    { messages: [s, { ...q, weight: 1 }, a] },
  ])("the weight in %j is refused, until it is dropped", (record) => {
    expect(() => sft(record)).toThrow("`columns: weight=none`");
    expect(sft(record, { columns: { weight: "none" } })[0]).toContain("user:q$assistant:«a$»");
  });
});

describe("truncation", () => {
  const messages = [s, q, a, r, b, user("t"), assistant("0123456789")];

  test.each([
    [78, "system:Rule$user:q$assistant:«a$»user:r$assistant:«b$»user:t$assistant:«0123456789$»"],
    [77, "system:Rule$user:r$assistant:«b$»user:t$assistant:«0123456789$»"],
    [58, "system:Rule$user:t$assistant:«0123456789$»"],
    [32, "system:Rule$user:t$assistant:«012»"],
  ])("to %i drops the oldest turns, then the answer's end, and keeps the system text", (seqLen, expected) => {
    expect(sft({ messages }, { seqLen })).toEqual([expected]);
    const { length, truncated } = rowEncoder("sequences", optionsOf({ seqLen }))({ messages }, {});
    expect([length, truncated]).toEqual([78, seqLen < 78]);
  });

  test("skips a row whose question does not fit", () => {
    expect(() => sft({ messages }, { seqLen: 29 })).toThrow(Excluded);
    expect(() => sft({ prompt: "0123", completion: "a" }, { seqLen: 4 })).toThrow("takes 4 tokens");
  });

  test("keeps system text that the template takes inside a question", () => {
    expect(sft({ messages }, { seqLen: 34, template: ALTERNATING })).toEqual([
      "user:Rule\n\nt$assistant:«0123456789$»",
    ]);
  });

  test("drops what follows the last answer first, and splits a document", () => {
    expect(sft({ messages: [q, a, r, b, user("Goodbye")] }, { seqLen: 38 })).toEqual(sft({ messages: [q, a, r, b] }));
    expect(sft({ text: "0123456789" }, { seqLen: 4 })).toEqual(["0«123»", "3«456»", "6«789»", "9«$»"]);
  });

  test("drops the same turns from both sides of a pair", () => {
    const pair = { prompt: [q, a, r], chosen: "x".repeat(30), rejected: "y" };
    expect(dpo(pair, { seqLen: 40 })).toEqual(["user:r$assistant:", "x".repeat(23), "y$"]);
  });

  test("keeps a pair's whole prompt, and cuts no more of its answers than it must", () => {
    const length = fc.integer({ min: 1, max: 20 });
    const property = fc.property(length, length, length, length, (p, c, j, room) => {
      const [prompt, ...answers] = ["p".repeat(p), "c".repeat(c), "j".repeat(j)];
      expect(dpo({ prompt, chosen: answers[0], rejected: answers[1] }, { seqLen: p + room })).toEqual([
        prompt,
        ...answers.map((answer) => `${answer}$`.slice(0, room)),
      ]);
    });
    fc.assert(property);
  });
});
