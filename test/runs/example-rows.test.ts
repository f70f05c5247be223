// The rows of a fine-tune: which `valSplit` holds out, how long they may be, and their form.

import { resolve } from "node:path";
import { expect, test } from "vitest";
import { byteTokenizer } from "../../src/data/tokenizers/tokenizer.ts";
import { BUILT_IN } from "../../src/runs/built-in.ts";
import { resolveConfig, type Settings } from "../../src/runs/config/config.ts";
import { planOn, planWithoutData, rowOn } from "../../src/runs/plan.ts";
import { recordOf } from "../../src/runs/record.ts";
import { openText } from "../../src/runs/text/open.ts";
import { memoryHost, SPECK, textsOf } from "./fixtures.ts";

const JOB = { task: "sft", model: "speck.json", trainData: ["rows.jsonl"] } satisfies Partial<Settings>;

function hostWith(rows: object[], files = {}) {
  return memoryHost({ "rows.jsonl": rows.map((row) => JSON.stringify(row)).join("\n"), ...files });
}

test("a file that is sorted by class keeps each class in training, and the seed draws the rest", async () => {
  const classes = ["ant", "bee", "cat", "dog", "eel"];
  const host = await hostWith(classes.flatMap((name) => [..."0123456789"].map((i) => ({ text: name + i }))));
  const heldOut = [];
  for (const seed of [0, 1]) {
    const inputs = await openText(host, resolveConfig({ ...JOB, valSplit: 0.2, seed }));
    const [train, validation] = [await textsOf(inputs, "train"), await textsOf(inputs, "validation")];
    for (const name of classes) expect(train.filter((text) => text.includes(name)).length).toBeGreaterThan(4);
    expect([train.length, new Set([...train, ...validation]).size]).toEqual([40, 50]);
    heldOut.push(validation);
  }
  expect(heldOut[0]).not.toEqual(heldOut[1]);
});

test("the rows of one chat all fall on one side", async () => {
  // As Qwen3's, it keeps the reasoning of the last answer alone.
  const template = `{% for m in messages %}[{{ m.role }}]{% if loop.last and m.reasoning_content %}({{ m.reasoning_content }}){% endif %}{{ m.content }}{{ eos_token }}{% endfor %}{% if add_generation_prompt %}[assistant]{% endif %}`;
  const turns = (i: number) => [
    { role: "user", content: `chat${i}` },
    { role: "assistant", content: "Yes", reasoning_content: "Hm" },
  ];
  const chats = Array.from({ length: 10 }, (_, i) => ({ messages: [...turns(i), ...turns(i), ...turns(i)] }));
  const host = await hostWith(chats, { "t.jinja": template });
  const inputs = await openText(host, resolveConfig({ ...JOB, chatTemplate: "t.jinja", valSplit: 0.3 }));
  const chatsIn = async (split: "train" | "validation") =>
    (await textsOf(inputs, split)).map((text) => /chat\d/.exec(text)?.[0]);
  const [train, validation] = [await chatsIn("train"), await chatsIn("validation")];
  expect([train.length, validation.length, new Set(train).size, new Set(validation).size]).toEqual([21, 9, 7, 3]);
});

test("`seqLen` follows the longest row up to the context or 8,192, and memory follows the rows", async () => {
  const rows = (...lengths: number[]) => lengths.map((length) => ({ prompt: "q", completion: "a".repeat(length - 2) }));
  const files = { "short.json": JSON.stringify({ ...SPECK, max_position_embeddings: 2000 }) };
  const plan = async (given: object[], settings = {}) => planOn(await hostWith(given, files), { ...JOB, ...settings });
  const whole = await plan(rows(10, 3000));
  expect(whole).toMatchObject({ longestRow: 3000, truncatedRows: 0 });
  expect(whole.gpuBytes).toBe((await plan(rows(10, 3000), { seqLen: 3000 })).gpuBytes);
  expect(await plan(rows(10, 3000), { model: "short.json" })).toMatchObject({ longestRow: 2000, truncatedRows: 1 });
  expect(await plan(rows(9000))).toMatchObject({ longestRow: 8192, truncatedRows: 1 });
  const { notes } = await planWithoutData(await memoryHost(), { task: "sft", model: "speck.json" });
  expect(notes[0]).toMatch(/full 1024 tokens.*give `seqLen`/);
});

test("the plan and the saved model say whether the rows are chats, and a shown row says what was left out", async () => {
  const host = await hostWith([{ prompt: "q", completion: "a".repeat(50) }, { prompt: "q" }]);
  for (const chat of [false, true]) {
    expect((await planOn(host, { ...JOB, chat })).form).toBe(chat ? "chat" : "plain");
    const { source } = await openText(host, resolveConfig({ ...JOB, chat }));
    expect(source.generation.shadergrad_chat ?? false).toBe(chat);
  }
  const notes: string[] = [];
  await rowOn(host, { ...JOB, seqLen: 20 }, 0, (note) => notes.push(note));
  expect(notes.join("\n")).toMatch(/1 of the rows was truncated.*Skipped 1 of the rows/s);
});

test("`chatTemplate` may name one of the model's templates, and the run records that name", async () => {
  const template = (mark: string) => `{% for m in messages %}${mark}{{ m.content }}{{ eos_token }}{% endfor %}`;
  const tokenizer = Object.entries(byteTokenizer().files).map(([name, text]) => [`tok/${name}`, text]);
  const files = { "tok/chat_template.jinja": template("#"), "tok/additional_chat_templates/rag.jinja": template("@") };
  const host = await hostWith([{ question: "q", answer: "a" }], { ...Object.fromEntries(tokenizer), ...files });
  const config = resolveConfig({ ...JOB, tokenizer: "tok", chatTemplate: "rag" });
  const inputs = await openText(host, config);
  expect((await textsOf(inputs, "train"))[0]).toMatch(/^@q/);
  const record = await recordOf({ ...host, absolute: resolve }, { setup: BUILT_IN, config, out: "run" }, inputs);
  expect(record.config.chat_template).toBe("rag");
});

test("a run keeps its date, so a template that writes it gives the same rows on a later day", async () => {
  const template = "{{ strftime_now('%d %b') }}{% for m in messages %}:{{ m.content }}{{ eos_token }}{% endfor %}";
  const host = await hostWith([{ question: "q", answer: "a" }], { "t.jinja": template });
  const config = resolveConfig({ ...JOB, chatTemplate: "t.jinja" });
  const first = await openText(host, config, { today: "2025-03-04" });
  const earlier = await recordOf(host, { setup: BUILT_IN, config, out: "run" }, first);
  const later = await openText(host, config, { today: "2025-03-05", earlier });
  expect((await textsOf(later, "train"))[0]).toMatch(/^04 Mar:q/);
});

test("text that the tokenizer cannot spell is refused", async () => {
  const special = (content: string, id: number) => ({ id, content, special: true });
  const model = { type: "BPE", vocab: { "<unk>": 0, "</s>": 1, a: 2 }, merges: [], unk_token: "<unk>" };
  const none = { normalizer: null, pre_tokenizer: null, post_processor: null, decoder: null };
  const files = { "a.json": JSON.stringify({ ...none, model, added_tokens: ["<unk>", "</s>"].map(special) }) };
  const plan = async (text: string) => planOn(await hostWith([{ text }], files), { ...JOB, tokenizer: "a.json" });
  await expect(plan("aaa")).resolves.toMatchObject({ rows: 1 });
  await expect(plan("a<unk>")).resolves.toMatchObject({ rows: 1 });
  await expect(plan(`${"a".repeat(200)}b`)).rejects.toThrow('line 1: the tokenizer has no token for "b"');
});
