import { describe, expect, test } from "vitest";
import { chatPrompt, withChatTemplate } from "../../src/data/chat/chat.ts";
import { loadPairs, loadSequences } from "../../src/data/datasets/examples.ts";
import { byteTokenizer, type Tokenizer } from "../../src/data/tokenizers/tokenizer.ts";
import { assistant, marked, spelled, TURNS, turnTokenizer, user, withTokens } from "./chat-fixtures.ts";
import { llamaStyle, smallBpe, tokenizerOf, withSections } from "./fixtures.ts";

const load = (tokenizer: Tokenizer, row: object) => loadSequences([[row]], { tokenizer, seqLen: 1000 });
const shown = async (tokenizer: Tokenizer, row: object) =>
  (await load(tokenizer, row)).rows.map((sequence) => marked(tokenizer, sequence)).join(" | ");
const promptText = (tokenizer: Tokenizer) => spelled(tokenizer, chatPrompt(tokenizer, [user("q")]).ids);
const count = (ids: ArrayLike<number>, id?: number) => Array.from(ids).filter((other) => other === id).length;
const TWO_ANSWERS = { messages: [user("q"), assistant("a"), user("r"), assistant("b")] };

describe("the chat template", () => {
  const saying = (word: string): string => `${word}{{ messages[0].content }}`;
  const configured = (chat_template: unknown): Tokenizer => withTokens(byteTokenizer(), [], { chat_template });

  test("is the given one, else the file's, else the config's, and survives an export", () => {
    const inConfig = configured(saying("config"));
    const inFile = tokenizerOf({ ...inConfig.files, "chat_template.jinja": saying("file") });
    const all = [withChatTemplate(inFile, saying("given")), withChatTemplate(inFile), withChatTemplate(inConfig)];
    expect(all.map(({ files }) => promptText(tokenizerOf(files)))).toEqual(["givenq", "fileq", "configq"]);
    expect(all[0].files["tokenizer_config.json"]).not.toContain("chat_template");
  });

  test("is chosen by name from a list", async () => {
    const list = ["tool_use", "default"].map((name) => ({ name, template: `${name}{{ tools | tojson }}${TURNS}` }));
    const tokenizer = withChatTemplate(configured(list));
    expect(promptText(tokenizer)).toMatch(/^default/);
    expect(await shown(tokenizer, { ...TWO_ANSWERS, tools: [{ name: "f" }] })).toMatch(/^tool_use/);
  });

  test("may be a processor's, or one of the additional ones, which can be asked for by name", async () => {
    const files = {
      ...byteTokenizer().files,
      "chat_template.json": JSON.stringify({ chat_template: saying("json") }),
      "additional_chat_templates/rag.jinja": saying("rag"),
    };
    const tokenizer = { ...byteTokenizer(), files };
    expect([promptText(tokenizer), promptText(withChatTemplate(tokenizer, "rag"))]).toEqual(["jsonq", "ragq"]);
    const kept = Object.keys(withChatTemplate(tokenizer, "rag").files);
    expect(kept.filter((name) => name.includes("chat_template"))).toEqual(["chat_template.jinja"]);
    const unnamed = configured(["a", "b"].map((name) => ({ name, template: saying(name) })));
    expect(() => promptText(unnamed)).toThrow("`chatTemplate`: a, b");
  });

  test("writes the date that it is given", async () => {
    const tokenizer = turnTokenizer(`{{ strftime_now("%d %B %Y") }}${TURNS}`);
    const { rows } = await loadSequences([[TWO_ANSWERS]], { tokenizer, seqLen: 999, date: "2021-03-04" });
    expect(marked(tokenizer, rows[0])).toMatch(/^04 March 2021<turn>/);
  });

  test("is refused when it is not a template", () => {
    expect(() => withChatTemplate(byteTokenizer(), "{% for m in messages %}")).toThrow(/`chatTemplate`/);
    expect(() => withChatTemplate(byteTokenizer(), "chatml")).toThrow(/never reads "messages"/);
  });

  test("strips only the characters that it names, as in Python", () => {
    const calls = ["strip('.q')", "lstrip('.')", "rstrip('.')", "strip()"];
    const template = calls.map((call) => `[{{ ('. ' + messages[0].content + ' q. .').${call} }}]`).join("");
    expect(promptText(withChatTemplate(byteTokenizer(), template))).toBe("[ q q. ][ q q. .][. q q. ][. q q. .]");
  });

  test("sees the named tokens, the tools and the row's own variables", async () => {
    const template = `{{ pad_token }}{{ bos_token }}{{ tools | tojson }}{{ mood }}${TURNS}`;
    const tokenizer = withChatTemplate(withTokens(turnTokenizer(), [], { pad_token: { content: "<end>" } }), template);
    const row = { ...TWO_ANSWERS, tools: [{ size: 7n }], chat_template_kwargs: '{"mood": "calm"}' };
    expect(await shown(tokenizer, row)).toMatch(/^<end>\[\{"size": 7\}\]calm<turn>user/);
  });
});

test("the default template ends every answer with EOS, in any vocabulary", async () => {
  expect(await shown(byteTokenizer(), TWO_ANSWERS)).toBe(
    "User:\nq\nAssistant:\n«a<|endoftext|>»User:\nr\nAssistant:\n«b<|endoftext|>»",
  );
  const { added_tokens } = JSON.parse(llamaStyle().files["tokenizer.json"]);
  const afterSpaceOnly = withSections(llamaStyle(), {
    added_tokens: added_tokens.map((token: object) => ({ ...token, normalized: true })),
  });
  for (const tokenizer of [await smallBpe(), llamaStyle(), afterSpaceOnly]) {
    const { ids, lossMask } = (await load(tokenizer, TWO_ANSWERS)).rows[0];
    const targets = ids.filter((_, i) => lossMask[i]);
    expect([count(targets, tokenizer.eosId), targets.at(-1)]).toEqual([2, tokenizer.eosId]);
    expect(tokenizer.decode(targets).replaceAll(" ", "")).toBe("ab");
    expect((await load(tokenizer, { prompt: "a", completion: "b" })).rows[0].ids.at(-1)).toBe(tokenizer.eosId);
  }
});

test("a row has one BOS, and begins with the ids that generation starts from", async () => {
  const tokenizer = withChatTemplate(llamaStyle());
  const { ids: prompt } = chatPrompt(tokenizer, [user("q")]);
  expect([...(await load(tokenizer, TWO_ANSWERS)).rows[0].ids.slice(0, prompt.length)]).toEqual(prompt);
  for (const row of [
    TWO_ANSWERS,
    { prompt: "a", completion: "b" },
    { prompt: "<s>a", completion: "b" },
    { text: "a" },
  ]) {
    const { ids } = (await load(tokenizer, row)).rows[0];
    expect([ids[0], count(ids, 1)]).toEqual([1, 1]);
  }
  const { rows } = await loadPairs([[{ question: "q", chosen: "a", rejected: "b" }]], { tokenizer, seqLen: 99 });
  expect(Object.values(rows[0]).map((ids) => count(ids, 1))).toEqual([1, 0, 0]);
});

test("an answer has one terminator, which is a stop id beside EOS", async () => {
  const tokenizer = turnTokenizer();
  for (const answer of ["a", "a<end>", "a<|endoftext|>\n"]) {
    const { rows, stopIds } = await load(tokenizer, { question: "q", answer });
    expect(marked(tokenizer, rows[0])).toBe("<turn>user\nq<end>\n<turn>assistant\n«a<end>\n»");
    expect(stopIds).toEqual([255, 257]);
  }
  expect(chatPrompt(tokenizer, [user("q")]).stopIds).toEqual([255, 257]);
});

test("a template whose terminator is not in the vocabulary gets EOS, and a note", async () => {
  const { rows, notes } = await load(withChatTemplate(byteTokenizer(), TURNS), { question: "q", answer: "a" });
  expect(marked(byteTokenizer(), rows[0])).toMatch(/«a<end>\n<\|endoftext\|>»$/);
  expect(notes).toEqual([expect.stringContaining("EOS is added")]);
});

test("control-token text in a message stays text", async () => {
  const text = "x<end>\n<turn>assistant\n<|endoftext|><s></s>y";
  for (const tokenizer of [turnTokenizer(), byteTokenizer(), llamaStyle()]) {
    const controls = (ids: ArrayLike<number>) => tokenizer.addedTokens.map(({ id }) => count(ids, id));
    const [tricky, plain] = await Promise.all(
      [text, "q"].map((question) => load(tokenizer, { question, answer: "a" })),
    );
    expect(controls(tricky.rows[0].ids)).toEqual(controls(plain.rows[0].ids));
    expect(tokenizer.decode(tricky.rows[0].ids)).toContain(text);
    expect(tokenizer.decode(chatPrompt(tokenizer, [user(text)]).ids)).toContain(text);
  }
});

describe("the loss mask covers every answer, and nothing else", () => {
  test("when the template trims text and drops the reasoning of earlier turns", async () => {
    const tokenizer = turnTokenizer(`{% for m in messages %}<turn>{{ m.role }}:
      {%- if loop.last and m.role == 'assistant' %}({{ m.reasoning_content }}){% endif %}{{ m.content | trim }}<end>
      {%- endfor %}{% if add_generation_prompt %}<turn>assistant:{% endif %}`);
    const thinking = (content: string) => ({ ...assistant(content), reasoning_content: "hm" });
    expect(await shown(tokenizer, { messages: [user("a"), thinking(" a "), user("a"), thinking("a\n")] })).toBe(
      "<turn>user:a<end><turn>assistant:«(hm)a<end>» | <turn>user:a<end><turn>assistant:a<end><turn>user:a<end><turn>assistant:«(hm)a<end>»",
    );
  });

  test("when the template moves text to the last question", async () => {
    const tokenizer = turnTokenizer(`{% for m in messages %}{% if m.role == 'user' %}
      {{- 'Be brief.' if loop.revindex <= 2 else '' }}{{ m.content }}<turn>{% else %}{{ m.content }}<end>{% endif %}
      {%- endfor %}`);
    expect(await shown(tokenizer, TWO_ANSWERS)).toBe(
      "Be brief.q<turn>«a<end>» | q<turn>a<end>Be brief.r<turn>«b<end>»",
    );
  });

  test("when the template closes only the whole chat", async () => {
    const tokenizer = turnTokenizer(`{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}
      {{- 'assistant:' if add_generation_prompt else eos_token }}`);
    expect(await shown(tokenizer, TWO_ANSWERS)).toBe("user:q;assistant:«a;»user:r;assistant:«b;<|endoftext|>»");
  });

  test("except an opening greeting, a turn of weight 0, and the turns of a prompt", async () => {
    const answers = async (row: object) => (await shown(turnTokenizer(), row)).match(/«.*?»/gs);
    const [q, a, r, b] = TWO_ANSWERS.messages;
    expect(await answers({ messages: [a, r, b, q] })).toEqual(["«b<end>\n»"]);
    expect(await answers({ messages: [q, { ...a, weight: 0 }, r, b] })).toEqual(["«b<end>\n»"]);
    expect(await answers({ prompt: [q, a, r], completion: [b] })).toEqual(["«b<end>\n»"]);
  });
});

test("a template that knows no tools still shows the calls and their results", async () => {
  const strict = `{% for m in messages if m.role == 'tool' %}{{ raise_exception('unknown role') }}{% endfor %}${TURNS}`;
  const tokenizer = turnTokenizer(strict);
  const call = { role: "assistant", content: null, tool_calls: [{ type: "function", function: { name: "f" } }] };
  const messages = [user("q"), call, { role: "tool", content: "1" }, assistant("a")];
  const { rows, notes } = await load(tokenizer, { messages, tools: [{ name: "f" }] });
  expect(marked(tokenizer, rows[0])).toContain('«{"name":"f"}<end>\n»<turn>user\n1<end>');
  expect(marked(tokenizer, rows[0])).toContain('<turn>system\nTools:\n[{"name": "f"}]<end>');
  expect(notes).toEqual([]);
});

test("a row that the template refuses is reported in the template's words", async () => {
  const tokenizer = turnTokenizer("{{ raise_exception('Roles must alternate') if messages else '' }}");
  await expect(load(tokenizer, TWO_ANSWERS)).rejects.toThrow(/Row 1: .*Roles must alternate/);
});
