// The same rows and settings, as Excel, Notepad, PowerShell and pandas save them.

import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { readConfig } from "../../server-runner/cli/config-file.ts";
import { withPlainHostfile } from "../../server-runner/distributed/hostfile.ts";
import { FileStore } from "../../server-runner/host/file-store.ts";
import { findSplits } from "../../src/data/datasets/files.ts";
import { layoutReader } from "../../src/data/datasets/layouts.ts";
import { readRecords } from "../../src/io/records/records.ts";
import { bytesSource } from "../../src/io/store.ts";
import { readJson } from "../../src/io/text.ts";
import { BUILT_IN } from "../../src/runs/built-in.ts";
import { givenOptions } from "../../src/runs/config/options.ts";
import { RUN_SCHEMA } from "../../src/runs/config/schema.ts";
import { openInputs } from "../../src/runs/data-files.ts";
import { openClips } from "../../src/speech/manifest.ts";
import { collect } from "../io/fixtures.ts";
import { memoryHost } from "../runs/fixtures.ts";
import { spokenFiles } from "../support/audio.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";

const crlf = (text: string): string => text.replaceAll("\n", "\r\n");
const SAVINGS: Record<string, (text: string) => Uint8Array> = {
  "UTF-8": (text) => Buffer.from(text),
  "UTF-8 with a BOM": (text) => Buffer.from(`\uFEFF${crlf(text)}`),
  "UTF-8 with CR line ends": (text) => Buffer.from(text.replaceAll("\n", "\r")),
  "UTF-16": (text) => Buffer.from(`\uFEFF${crlf(text)}`, "utf16le"),
  "UTF-16 BE": (text) => Buffer.from(`\uFEFF${crlf(text)}`, "utf16le").swap16(),
};

async function rowsOf(name: string, bytes: Uint8Array, notes: string[] = []) {
  const read = layoutReader({
    kind: name.startsWith("pairs") ? "pairs" : "sequences",
    note: (note) => notes.push(note),
  });
  const records = await collect(readRecords(bytesSource(name, bytes), expect.unreachable));
  return records.map(({ value, inTable }) => read(value, { inTable }));
}

test("a declared encoding reaches each kind of data, but not the rows that are given in code", async () => {
  const latin = (text: string) => Buffer.from(text.replaceAll("ă", "\xe3"), "latin1");
  const host = await memoryHost({
    ...Object.fromEntries(spokenFiles(["da"])),
    "book.txt": latin("ă ".repeat(9)),
    "rows.csv": latin("prompt;completion\r\nă;ă\r\n"),
    "clips.csv": latin("audio_filepath;text\r\nclips/0.wav;ă\r\n"),
    "named.csv": "audio_filepath;text_filepath\nclips/0.wav;said.txt\n",
    "said.txt": latin("ă"),
    "utf8.txt": "ă ".repeat(9),
  });
  const open = (given: object) =>
    BUILT_IN.open(host, BUILT_IN.resolve(givenOptions(RUN_SCHEMA, { model: "speck.json", ...given })), {});
  const encoding = "cp1250";
  const books = [
    await open({ trainData: "book.txt", seqLen: 8, encoding }),
    await open({ trainData: "utf8.txt", seqLen: 8 }),
  ];
  expect(books[0].train.fingerprint).toBe(books[1].train.fingerprint);
  const rows = await open({
    task: "sft",
    trainData: "rows.csv",
    valData: [{ prompt: "ă", completion: "ă" }],
    encoding,
  });
  expect(rows.train.fingerprint).toBe(rows.validation?.fingerprint);
  const manifests = await openInputs(host, ["clips.csv", "named.csv"], { task: "asr", encoding });
  const { clips } = await openClips(manifests.train, { sampleRate: 16_000 });
  expect(clips.map(({ text }) => text)).toEqual(["ă", "ă"]);
});

function saved(name: string, content: string | Uint8Array): string {
  const path = join(temporaryFolder(), name);
  writeFileSync(path, content);
  return path;
}

const TEXT = [{ answers: ["Café, 3 €"] }, { answers: ["a\n[b]"] }];
const PAIRS = [{ prompt: "Café, 3 €", answers: ["a\n[b]", "it's"] }];
const TURNS = [
  { role: "system", content: "é" },
  { role: "user", content: "a" },
  { role: "assistant", content: "b" },
];
const CHAT = [{ chats: [TURNS], promptTurns: 0, variables: {} }];
const turns = JSON.stringify(TURNS);
const cell = `"${turns.replaceAll('"', '""')}"`;

describe.each(Object.entries(SAVINGS))("in %s", (_, save) => {
  test.each([
    ["text.csv", 'Text\n"Café, 3 €"\n"a\n[b]"\n', TEXT],
    ["text.csv", 'My corpus;;\n;;\ntext;;\nCafé, 3 €;;\n"a\n[b]";;\n;;\n', TEXT],
    ["text.csv", ',text\n0,"Café, 3 €"\n1,"a\n[b]"\n', TEXT],
    ["text.csv", 'Text,\nid,text\n0,"Café, 3 €"\n1,"a\n[b]"\n', TEXT],
    ["text.json", '{"text":"Café, 3 €"}\n\n{"TEXT":"a\\n[b]"}', TEXT],
    ["text.json", '{"text":{"0":"Café, 3 €","1":"a\\n[b]"}}', TEXT],
    ["pairs.csv", 'sep=;\nPrompt;Chosen;Rejected\nCafé, 3 €;"a\n[b]";it\'s\n', PAIRS],
    ["pairs.csv", '#TYPE System.Object\n"prompt","chosen","rejected"\n"Café, 3 €","a\n[b]","it\'s"\n', PAIRS],
    ["pairs.txt", 'prompt\tChosen Response\trejectedResponse\n"Café, 3 €"\t"a\n[b]"\tit\'s\n', PAIRS],
    [
      "pairs.jsonl",
      '[\n  {\n "prompt":  "Café, 3 €",\n "chosen":  "a\\n[b]",\n "rejected":  "it\\u0027s"\n  }\n]\n',
      PAIRS,
    ],
    ["chat.csv", `My chats\n\nMessages\n${cell}\n`, CHAT],
    ["chat.csv", `#TYPE System.Object\n"messages"\n${cell}\n`, CHAT],
    ["chat.csv", "System Prompt,Question,Answer\né,a,b\n", [{ ...CHAT[0], promptTurns: 2 }]],
    ["chat.json", `{"value":  [{"messages":  {"value":  ${turns},\n"Count":  3}}],\n"Count":  1}`, CHAT],
  ])("%s %j", async (name, text, rows) => {
    expect(await rowsOf(name, save(text))).toEqual(rows);
  });

  test.each([
    "lr: 1e-3\nmax_steps: 1_000\nout: 'D:\\runs\\été 1'\nshuffle: False\n",
    '---\nLR: &rate "0.001"\nMax Steps: 1000.0\nOut: D:\\runs\\été 1 # mine\nshuffle: no\n',
    '{\n\t"lr":  1E-03,\n\t"MaxSteps":  "1000",\n\t"out":  "D:\\\\runs\\\\été 1",\n\t"shuffle":  false\n}\n',
  ])("the config %j", async (text) => {
    const settings = await readConfig(RUN_SCHEMA, saved("мой run.yaml", save(text)));
    expect(settings).toEqual({ lr: 0.001, maxSteps: 1000, out: "D:\\runs\\été 1", shuffle: false });
  });

  test("a model's JSON and a hostfile", async () => {
    expect(await readJson(bytesSource("config.json", save('{\n"name": "é"\n}\n')))).toEqual({ name: "é" });
    let [copy, text] = ["", ""];
    await withPlainHostfile(saved("hosts", save("a slots=2\nb")), async (path) => {
      [copy, text] = [path, readFileSync(path, "utf8")];
    });
    expect([text, existsSync(copy)]).toEqual(["a slots=2\nb\n", false]);
  });
});

test.each([
  ["prompt,completion\na,System.Object[]\n", "ConvertTo-Json -Depth 10"],
  ['{"messages":["@{role=user; content=a}"]}', "ConvertTo-Json -Depth 10"],
  ["prompt,completion\na,#NAME?\n", "a spreadsheet's error"],
  ["prompt,completion\na,\"[{'role': 'assistant', 'content': 'b'}]\"\n", "as Python prints them"],
  [`prompt,completion\na,${cell.slice(0, 41)}"\n`, "cut short"],
  [JSON.stringify({ text: '[{"from": "human", "value": "a \\" [1]' }), "cut short"],
  [JSON.stringify({ text: `[{'content': "it's", 'role': 'user'}]` }), "as Python prints them"],
  ["prompt,Prompt,completion\na,b,c\n", '"prompt" and "Prompt" name the same column'],
  [
    '// mine\n{"text":"a"}\n',
    "line 1: not valid JSON (Unexpected token '/', \"//\" is not valid JSON). JSON allows no comments",
  ],
  ['{"text":"a",}\n', "no comma before a closing bracket"],
  ['{"text":"a","score": None}\n', "write null"],
  ["{'text':'a'}\n", "straight double quotes"],
])("%j is refused for its cause", async (text, message) => {
  await expect(rowsOf("a", Buffer.from(text))).rejects.toThrow(message);
});

test("a role that is not known is pointed out", async () => {
  const notes: string[] = [];
  await rowsOf("a", Buffer.from(`{"messages":${turns.replace("user", "Customer")}}`), notes);
  expect(notes).toEqual([expect.stringContaining('The role "Customer"')]);
});

test.each([
  '[{"from":"NYC","to":"LA"}]\nConvert this to YAML',
  `${turns}\nConvert this to YAML`,
  `${turns.slice(0, -1)}\nRepair this`,
  "[{'role': 'admin'}]",
  "[{'from': 'USD', 'value': 3}]",
  "[{'role': 'user', 'content': 'a'}]\nConvert this to JSON",
  "@{role=admin}",
  "#REF!",
  "System.Object[]",
])("%j in JSONL is text", async (text) => {
  const rows = await rowsOf("a", Buffer.from(JSON.stringify({ prompt: text, completion: text })));
  expect(rows).toEqual([{ prompt: text, answers: [text] }]);
});

test("only known roles and keys are respelled on their way to the template", async () => {
  const others = [
    { role: "Speaker A", content: "a", speakerName: "x" },
    { role: "ChatGPT", content: "b" },
  ];
  const messages = [...others, { From: "Human", Value: "c" }, { Role: "Assistant", Content: "d" }];
  const variables = { userName: "x", "Reply-Style": "y" };
  const row = { messages, chatTemplateKwargs: { ...variables, unset: null } };
  const chat = [...others, { role: "user", content: "c" }, { role: "assistant", content: "d" }];
  expect(await rowsOf("a", Buffer.from(JSON.stringify(row)))).toEqual([{ chats: [chat], promptTurns: 0, variables }]);
});

test.each([
  'out: "D:\\runs\\test"',
  '{"out": "C:\\data"}',
  'out: "runs\\new"',
  'out: "D:\\Projects"',
  'resume: "runs\\new"',
  'train_data: [a.txt, "books\\train.txt"]',
  'model: "models\\base"',
])("the config %j is refused for its backslashes", async (text) => {
  await expect(readConfig(RUN_SCHEMA, saved("run.yaml", text))).rejects.toThrow("a backslash starts an escape");
});

test("a config's text may look like a Windows path", async () => {
  const path = saved("run.json", '{"sample_prompt": "Q:\\nWhat is"}');
  expect(await readConfig(RUN_SCHEMA, path)).toEqual({ samplePrompt: "Q:\nWhat is" });
});

test.each(["*/* (1)*.csv", "данные 数/été*", "данные 数\\*.csv", "данные 数"])(
  "the path %s finds its file",
  async (path) => {
    const [store, folder] = [new FileStore(), temporaryFolder()];
    const file = `${folder}/данные 数/${"été (1) 한.csv".normalize("NFD")}`;
    await store.write(file, "");
    await store.write(`${folder}/данные 数/~$lock.csv`, "");
    expect((await findSplits(store, [`${folder}/${path}`])).train).toEqual([file]);
  },
);
