// The tokenizer of a small model that reads images: one token for each byte, and Gemma 3's tokens for turns and images.

import { byteLevelFiles, END_OF_TEXT, END_OF_TEXT_ID } from "../../data/tokenizers/byte-level.ts";
import { type Tokenizer, tokenizerFromFiles } from "../../data/tokenizers/tokenizer.ts";
import { jsonText } from "../../io/text.ts";

/** Keyed as transformers' Gemma3Processor expects them in tokenizer_config.json. */
const IMAGE_TOKENS = { boi_token: "<start_of_image>", eoi_token: "<end_of_image>", image_token: "<image_soft_token>" };
/** Their ids follow the bytes, from 256 on. */
const ADDED = [...Object.values(IMAGE_TOKENS), "<start_of_turn>", "<end_of_turn>", "<bos>"];

const TEMPLATE = String.raw`{{- bos_token }}
{%- for message in messages %}
  {{- '<start_of_turn>' + ('model' if message.role == 'assistant' else message.role) + '\n' }}
  {%- for part in ([{'type': 'text', 'text': message.content}] if message.content is string else message.content) %}
    {{- '<start_of_image>' if part.type == 'image' else part.text | trim }}
  {%- endfor %}
  {{- '<end_of_turn>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<start_of_turn>model\n' }}{% endif %}`;

/** An image's start is 256, its end 257 and its placeholder 258. There are 262 tokens. */
export function visionTokenizer(): Promise<Tokenizer> {
  const bytes = byteLevelFiles([]);
  const json = JSON.parse(bytes["tokenizer.json"]);
  for (const [index, content] of ADDED.entries()) {
    const id = END_OF_TEXT_ID + 1 + index;
    json.added_tokens.push({ ...json.added_tokens[0], id, content });
    json.model.vocab[content] = id;
  }
  const config = {
    ...JSON.parse(bytes["tokenizer_config.json"]),
    ...{ bos_token: "<bos>", pad_token: END_OF_TEXT, ...IMAGE_TOKENS, extra_special_tokens: IMAGE_TOKENS },
  };
  return tokenizerFromFiles({
    "tokenizer.json": `${JSON.stringify(json)}\n`,
    "tokenizer_config.json": jsonText(config),
    "chat_template.jinja": TEMPLATE,
  });
}
