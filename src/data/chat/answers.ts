// Finds the answers among a row's token ids. A text is always encoded whole, as the model will meet it, and an answer
// begins where those ids part from the ids of its prompt. So a token that spans the boundary belongs to the answer.

import { InputError } from "../../errors.ts";
import { type ImageTokens, imageTokensOf } from "../../vision/rows/tokens.ts";
import type { ChatRow, PlainRow } from "../datasets/layouts.ts";
import { leadingIds, namedTokens, type Tokenizer } from "../tokenizers/tokenizer.ts";
import { type ChatFormat, chatFormat, controlHider } from "./chat.ts";

/** A prompt with one of its answers. Each span is the start and the end of a run of scored ids. */
export interface Encoded {
  ids: number[];
  spans: [number, number][];
}

export function sharedLength(a: ArrayLike<number>, b: ArrayLike<number>, fromA = 0, fromB = 0): number {
  let length = 0;
  while (fromA + length < a.length && a[fromA + length] === b[fromB + length]) length++;
  return length;
}

/**
 * No template: BOS if the tokenizer adds one, the text, and EOS. Control tokens in the text are the writer's own, but
 * for those of images.
 */
export function plainEncoder(tokenizer: Tokenizer, eosId: number, vision?: ImageTokens): (row: PlainRow) => Encoded[] {
  const lead = leadingIds(tokenizer);
  const eos = namedTokens(tokenizer).eos_token;
  const hideImages = controlHider(imageTokensOf(tokenizer, vision));
  function encode(text: string): number[] {
    const hidden = vision ? String(hideImages(text)) : text;
    const ids = tokenizer.encode(hidden, { addSpecialTokens: false, escaped: hidden !== text });
    return sharedLength(lead, ids) === lead.length ? ids : lead.concat(ids);
  }
  return ({ prompt, answers }) => {
    const promptIds = prompt === undefined ? undefined : encode(prompt);
    return answers.map((answer) => {
      const ids = encode((prompt ?? "") + (answer.endsWith(eos) ? answer.slice(0, -eos.length) : answer));
      const start = promptIds ? sharedLength(promptIds, ids) : Math.min(1, ids.length);
      ids.push(eosId);
      return { ids, spans: [[start, ids.length]] };
    });
  };
}

export interface ChatEncoder extends ChatFormat {
  /** With `wholeAnswers`, all that follows the prompt is one span. Otherwise each assistant turn is one. */
  encodeRow(row: ChatRow, wholeAnswers: boolean): Encoded[];
}

export function chatEncoder(tokenizer: Tokenizer, eosId: number, vision?: ImageTokens): ChatEncoder {
  const format = chatFormat(tokenizer, vision);
  const { terminatorId, controlIds, stopIds } = format;

  function encodeRow({ chats, promptTurns, variables }: ChatRow, wholeAnswers: boolean): Encoded[] {
    const promptIds = wholeAnswers ? format.encode(chats[0].slice(0, promptTurns), variables, true) : undefined;
    return chats.map((chat) => {
      const ids = format.encode(chat, variables, false);
      const spans: Encoded["spans"] = [];
      const addSpan = (before: number[], end: number): void => {
        const control = before.filter((id) => controlIds.has(id)).at(-1);
        const starts = [terminatorId, control].map((anchor) => endOf(before, ids, anchor)).filter((at) => at < end);
        if (starts.length === 0) throw new InputError("the chat template leaves out an answer");
        spans.push([Math.max(...starts), end]);
      };
      if (promptIds) addSpan(promptIds, ids.length);
      for (let turn = Math.max(1, promptTurns); !promptIds && turn < chat.length; turn++) {
        const { role, weight, loss_weight } = chat[turn];
        if (role !== "assistant" || Number(weight ?? loss_weight ?? 1) === 0) continue;
        let end = ids.length;
        if (turn + 1 < chat.length) {
          const through = format.encode(chat.slice(0, turn + 1), variables, false);
          end = endOf(through, ids, terminatorId);
          if (end === ids.length) end = sharedLength(through, ids); // The terminator closes the chat, not each turn.
        }
        addSpan(format.encode(chat.slice(0, turn), variables, true), end);
      }
      const last = spans.at(-1);
      if (!last) throw new InputError("every assistant message has a weight of 0");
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
 * Where the ids of a conversation's first turns end within the ids of the whole. They need not be a prefix: Qwen3
 * drops the reasoning of earlier answers. But turns keep their control tokens, so the two are lined up at the last
 * `anchor` in `part`, and compared from there.
 */
function endOf(part: number[], whole: number[], anchor?: number): number {
  const shared = sharedLength(part, whole);
  if (anchor === undefined) return shared;
  let [inPart, inWhole] = [shared - 1, shared - 1];
  for (let at = part.indexOf(anchor, shared); at >= 0; at = part.indexOf(anchor, at + 1)) {
    const match = whole.indexOf(anchor, inWhole + 1);
    if (match < 0) break;
    [inPart, inWhole] = [at, match];
  }
  return inWhole + 1 + sharedLength(part, whole, inPart + 1, inWhole + 1);
}
