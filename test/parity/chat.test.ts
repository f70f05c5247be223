// The real templates of each family, and our default as it is exported, against transformers.

import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { withChatTemplate } from "../../src/data/chat/chat.ts";
import { loadExamples, loadPairs, loadSequences } from "../../src/data/datasets/examples.ts";
import type { Tokenizer } from "../../src/data/tokenizers/tokenizer.ts";
import { assistant, marked, system, user, withTokens } from "../data/chat-fixtures.ts";
import { llamaStyle, smallBpe, withSections } from "../data/fixtures.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { runPython } from "./python.ts";

const chat_template_kwargs = { date_string: "1 May 2025" }; // Left open, Llama 3.2 gets today in transformers and a fixed day here.
const call = { ...assistant(""), tool_calls: [{ type: "function", function: { name: "add", arguments: { a: 1 } } }] };
const tools = [{ type: "function", function: { name: "add", parameters: { a: { type: "number", title: "ș" } } } }];
const turns = [user("one"), assistant("<think>\nhm\n</think>\n\ntwo "), user("three"), assistant("four")];
const ROWS = [
  { prompt: [user("the cat")], completion: [assistant("sat.")] },
  { prompt: [system(" Be brief. "), user(" 안녕하세요 \n")], completion: [assistant("\n สวัสดี ăș 😀 ")] },
  { prompt: turns.slice(0, 3), completion: turns.slice(3) },
  {
    prompt: [user("q")],
    completion: [assistant("a")],
    chat_template_kwargs: { ...chat_template_kwargs, enable_thinking: false },
  },
];
const TOOL_ROWS = [
  { prompt: [user("q")], completion: [call], tools },
  { prompt: [user("q"), call, { role: "tool", content: "1" }], completion: [assistant("a")], tools },
];

test("ids and loss masks are those of TRL", async () => {
  const pre_tokenizer = { type: "ByteLevel", add_prefix_space: false, trim_offsets: false, use_regex: false };
  const bpe = withSections(await smallBpe(), { pre_tokenizer });
  const chatml = withTokens(bpe, ["<|im_start|>", "<|im_end|>"], {}, ["<think>", "</think>", "<tool_call>"]);
  const headers = ["<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"];
  const llama = withTokens(bpe, headers, { bos_token: headers[0] });
  const gemma = withTokens(bpe, ["<bos>", "<start_of_turn>", "<end_of_turn>"], { bos_token: "<bos>" }, ["\n", "\n\n"]);
  const first = turns[1].content;
  /** The tokenizer, whether the template knows tools, and the target text of a chat of two answers. */
  const families: Record<string, [Tokenizer, boolean, string[]]> = {
    smollm2: [chatml, false, [`${first}<|im_end|>\n`, "four<|im_end|>\n"]],
    qwen2_5: [chatml, true, [`${first}<|im_end|>\n`, "four<|im_end|>\n"]],
    qwen3: [chatml, true, [`${first}<|im_end|>\n`, "<think>\n\n</think>\n\nfour<|im_end|>\n"]],
    llama3: [llama, false, [`${first.trim()}<|eot_id|>`, "four<|eot_id|>"]],
    llama3_2: [llama, true, [`${first.trim()}<|eot_id|>`, "four<|eot_id|>"]],
    gemma3: [gemma, false, [`${first.trim()}<end_of_turn>\n`, "four<end_of_turn>\n"]],
    default: [withChatTemplate(llamaStyle()), true, [`${first}</s>`, "four</s>"]],
  };

  const root = temporaryFolder();
  const cases = Object.entries(families).map(([name, [tokenizer, knowsTools]]) => {
    const folder = join(root, name);
    mkdirSync(folder);
    for (const [file, text] of Object.entries(tokenizer.files)) writeFileSync(join(folder, file), text);
    const rows = [...ROWS, ...(knowsTools ? TOOL_ROWS : [])].map((row) => ({ chat_template_kwargs, ...row }));
    return { name, folder, rows };
  });
  writeFileSync(join(root, "cases.json"), JSON.stringify(cases));
  const references: Record<string, { template: string; rows: { ids: number[]; start: number; prompt: number[] }[] }> =
    JSON.parse(runPython(new URL("chat_oracle.py", import.meta.url), [join(root, "cases.json")]));

  for (const { name, rows } of cases) {
    const [vocabulary, , answers] = families[name];
    const options = { tokenizer: withChatTemplate(vocabulary, references[name].template), seqLen: 4096 };
    const expected = references[name].rows;
    const sequences = await loadSequences([rows], options);
    expect
      .soft(
        sequences.rows.map(({ ids, lossMask }) => [[...ids], [...lossMask]]),
        name,
      )
      .toEqual(expected.map(({ ids, start }) => [ids, ids.map((_, i) => Number(i >= start))]));

    const preferences = rows.map((row) => ({ ...row, chosen: row.completion, rejected: [assistant("no")] }));
    const pairs = (await loadPairs([preferences], options)).rows.map(({ prompt, chosen }) => [
      [...prompt],
      [...chosen],
    ]);
    expect.soft(pairs, name).toEqual(expected.map(({ ids, start }) => [ids.slice(0, start), ids.slice(start)]));

    const labelled = await loadExamples([rows.map((row) => ({ ...row, label: false }))], options, "labelled");
    expect
      .soft(
        labelled.rows.map(({ prompt, completion }) => [[...prompt], [...completion]]),
        name,
      )
      .toEqual(pairs);
    const prompts = (await loadExamples([rows], options, "prompts")).rows.map(({ prompt }) => [...prompt]);
    expect.soft(prompts, name).toEqual(expected.map(({ prompt }) => prompt));

    const chat = (await loadSequences([[{ messages: turns }]], options)).rows.map((row) => marked(vocabulary, row));
    expect.soft(chat.join("").match(/(?<=«).*?(?=»)/gs), name).toEqual(answers);
  }
});
