// The loss mask: finds which of a row's tokens are targets. Only answers are trained on, and prompts are masked out.
//
// Tokenizing a prompt and its answer separately could give other ids than the model sees at inference. So the text is
// tokenized whole, and the answer starts at the first id that differs from those of the prompt alone. A token that
// spans the boundary thus belongs to the answer.

import { InputError } from "../../errors.ts";
import { type ImageTokens, imageTokensOf } from "../../vision/rows/tokens.ts";
import type { ChatRow, PlainRow } from "../datasets/layouts.ts";
import { leadingIds, namedTokens, type Tokenizer } from "../tokenizers/tokenizer.ts";
import { type ChatFormat, chatFormat, controlEscaper } from "./chat.ts";

/** A prompt with one of its answers. Each span is a [start, end) range of target tokens. */
export interface Encoded {
  ids: number[];
  spans: [number, number][];
}

export function commonPrefixLength(a: ArrayLike<number>, b: ArrayLike<number>, fromA = 0, fromB = 0): number {
  let length = 0;
  while (fromA + length < a.length && a[fromA + length] === b[fromB + length]) length++;
  return length;
}

/**
 * For rows that use no chat template: BOS if the tokenizer adds one, the text, and EOS. Control tokens in the text are
 * taken as intended, except for image tokens.
 */
export function plainEncoder(tokenizer: Tokenizer, eosId: number, vision?: ImageTokens): (row: PlainRow) => Encoded[] {
  const leading = leadingIds(tokenizer);
  const eos = namedTokens(tokenizer).eos_token;
  const escapeImageTokens = controlEscaper(imageTokensOf(tokenizer, vision));
  function encode(text: string): number[] {
    const escaped = vision ? String(escapeImageTokens(text)) : text;
    const ids = tokenizer.encode(escaped, { addSpecialTokens: false, escaped: escaped !== text });
    return commonPrefixLength(leading, ids) === leading.length ? ids : leading.concat(ids);
  }
  return ({ prompt, answers }) => {
    const promptIds = prompt === undefined ? undefined : encode(prompt);
    return answers.map((answer) => {
      const ids = encode((prompt ?? "") + (answer.endsWith(eos) ? answer.slice(0, -eos.length) : answer));
      const start = promptIds ? commonPrefixLength(promptIds, ids) : Math.min(1, ids.length);
      ids.push(eosId);
      return { ids, spans: [[start, ids.length]] };
    });
  };
}

export interface ChatEncoder extends ChatFormat {
  /** In a preference pair, all that follows the prompt is one span. Otherwise each assistant turn is one. */
  encodeRow(row: ChatRow, isPair: boolean): Encoded[];
}

export function chatEncoder(tokenizer: Tokenizer, eosId: number, vision?: ImageTokens): ChatEncoder {
  const format = chatFormat(tokenizer, vision);
  const { terminatorId, controlIds, stopIds } = format;

  function encodeRow({ chats, promptTurns, variables }: ChatRow, isPair: boolean): Encoded[] {
    const promptIds = isPair ? format.encode(chats[0].slice(0, promptTurns), variables, true) : undefined;
    return chats.map((chat) => {
      const ids = format.encode(chat, variables, false);
      const spans: Encoded["spans"] = [];
      const addSpan = (before: number[], end: number): void => {
        const control = before.findLast((id) => controlIds.has(id));
        const starts = [terminatorId, control].map((anchor) => prefixEnd(before, ids, anchor)).filter((at) => at < end);
        if (starts.length === 0) throw new InputError("the chat template leaves out an answer");
        spans.push([Math.max(...starts), end]);
      };
      if (promptIds) addSpan(promptIds, ids.length);
      for (let turn = Math.max(1, promptTurns); !promptIds && turn < chat.length; turn++) {
        const { role, weight, loss_weight } = chat[turn];
        if (role !== "assistant" || Number(weight ?? loss_weight ?? 1) === 0) continue;
        let end = ids.length;
        if (turn + 1 < chat.length) {
          const throughAnswer = format.encode(chat.slice(0, turn + 1), variables, false);
          end = prefixEnd(throughAnswer, ids, terminatorId);
          // Some templates write the terminator only once, at the end of the chat.
          if (end === ids.length) end = commonPrefixLength(throughAnswer, ids);
        }
        addSpan(format.encode(chat.slice(0, turn), variables, true), end);
      }
      const last = spans.at(-1);
      if (!last) throw new InputError("every assistant message has a weight of 0");
      // Without a stop token among its targets, the model would never learn to end an answer.
      if (terminatorId === undefined && !ids.slice(...last).some((id) => stopIds.includes(id))) {
        ids.length = last[1];
        last[1] = ids.push(eosId);
      }
      return { ids, spans };
    });
  }

  return { ...format, encodeRow };
}

/**
 * Where a chat's first turns, `part`, end within the `whole` chat. They need not be an exact prefix: Qwen3's template
 * drops the reasoning of earlier answers. But turns keep their control tokens, so the two are aligned at the last
 * `anchor` token in `part`, and compared from there.
 */
function prefixEnd(part: number[], whole: number[], anchor?: number): number {
  const shared = commonPrefixLength(part, whole);
  if (anchor === undefined) return shared;
  let [inPart, inWhole] = [shared - 1, shared - 1];
  for (let at = part.indexOf(anchor, shared); at >= 0; at = part.indexOf(anchor, at + 1)) {
    const match = whole.indexOf(anchor, inWhole + 1);
    if (match < 0) break;
    [inPart, inWhole] = [at, match];
  }
  return inWhole + 1 + commonPrefixLength(part, whole, inPart + 1, inWhole + 1);
}
