import { withChatTemplate } from "../../src/data/chat/chat.ts";
import type { Sequence } from "../../src/data/datasets/examples.ts";
import { byteTokenizer, type Tokenizer } from "../../src/data/tokenizers/tokenizer.ts";
import { tokenizerOf } from "./fixtures.ts";

export const user = (content: string) => ({ role: "user", content });
export const assistant = (content: string) => ({ role: "assistant", content });
export const system = (content: string) => ({ role: "system", content });

/** The same vocabulary with more added tokens, and more keys in its config. */
export function withTokens(tokenizer: Tokenizer, special: string[], config = {}, ordinary: string[] = []): Tokenizer {
  const json = JSON.parse(tokenizer.files["tokenizer.json"]);
  const matching = { single_word: false, lstrip: false, rstrip: false, normalized: false };
  for (const [i, content] of [...special, ...ordinary].entries()) {
    json.added_tokens.push({ id: tokenizer.vocabSize + i, content, ...matching, special: i < special.length });
  }
  return tokenizerOf({
    "tokenizer.json": JSON.stringify(json),
    "tokenizer_config.json": JSON.stringify({ ...JSON.parse(tokenizer.files["tokenizer_config.json"]), ...config }),
  });
}

export const TURNS = String.raw`{% for m in messages %}{{ '<turn>' + m.role + '\n' + m.content + '<end>\n' }}{% endfor %}
{%- if add_generation_prompt %}{{ '<turn>assistant\n' }}{% endif %}`;

/** Bytes, <turn> (256) and <end> (257). The terminator is not EOS. */
export function turnTokenizer(template = TURNS): Tokenizer {
  return withChatTemplate(withTokens(byteTokenizer(), ["<turn>", "<end>"]), template);
}

/** The text of some ids, control tokens included. */
export function spelled(tokenizer: Tokenizer, ids: ArrayLike<number>): string {
  const added = new Map(tokenizer.addedTokens.map(({ id, content }) => [id, content]));
  let text = "";
  let run: number[] = [];
  for (const id of Array.from(ids)) {
    if (added.has(id)) [text, run] = [text + tokenizer.decode(run) + added.get(id), []];
    else run.push(id);
  }
  return text + tokenizer.decode(run);
}

/** A row's text, with its target tokens «between these marks». */
export function marked(tokenizer: Tokenizer, { ids, lossMask }: Sequence): string {
  let text = "";
  for (let start = 0, end = 1; end <= ids.length; end++) {
    if (lossMask[end] === lossMask[start]) continue;
    const run = spelled(tokenizer, ids.subarray(start, end));
    text += lossMask[start] ? `«${run}»` : run;
    start = end;
  }
  return text;
}
