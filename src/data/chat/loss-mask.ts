// The loss mask: finds which of a row's tokens are targets. Only answers are trained on, and prompts are masked out.
//
// Tokenizing a prompt and its answer separately could give other ids than the model sees at inference. So the text is
// tokenized whole, and the answer starts at the first id that differs from those of the prompt alone. A token that
// spans the boundary thus belongs to the answer.
//
// Each answer of a chat is trained on as it would be generated. Usually one sequence does that for all of them. But a
// template may rewrite history, as Qwen3's drops the reasoning of earlier answers. Such an answer ends its sequence.

import { InputError } from "../../errors.ts";
import { type ImageTokens, imageTokensOf } from "../../vision/rows/tokens.ts";
import { leadingIds, namedTokens, type Tokenizer } from "../tokenizers/tokenizer.ts";
import { checkWritten, commonPrefixLength, renderAnswer } from "./answers.ts";
import { type ChatFormat, controlEscaper, imagesIn, type Message } from "./chat.ts";
import type { PlainRow } from "./conversation.ts";
import type { Chat } from "./rewrites.ts";

/** A prompt with one of its answers. Each span is a [start, end) range of target tokens. */
export interface Encoded {
  ids: number[];
  spans: [number, number][];
  /** In a chat, the `targetTurn` of each span. */
  turns?: number[];
}

/**
 * For rows that use no chat template: BOS if the tokenizer adds one, the text, and EOS. Control tokens in the text are
 * taken as intended, except for image tokens. A prompt with no answer is left open, without EOS.
 */
export function plainEncoder(tokenizer: Tokenizer, eosId: number, vision?: ImageTokens): (row: PlainRow) => Encoded[] {
  const leading = leadingIds(tokenizer);
  const eos = namedTokens(tokenizer).eos_token;
  const escapeImageTokens = controlEscaper(imageTokensOf(tokenizer, vision));
  function encode(text: string): number[] {
    const escaped = vision ? escapeImageTokens(text) : text;
    const ids = tokenizer.encode(escaped, { addSpecialTokens: false, escaped: escaped !== text });
    return commonPrefixLength(leading, ids) === leading.length ? ids : leading.concat(ids);
  }
  return ({ prompt, answers }) => {
    const promptIds = prompt === undefined ? undefined : encode(prompt);
    if (promptIds && answers.length === 0) return [{ ids: promptIds, spans: [] }];
    return answers.map((answer) => {
      const ids = encode((prompt ?? "") + (answer.endsWith(eos) ? answer.slice(0, -eos.length) : answer));
      const start = promptIds ? commonPrefixLength(promptIds, ids) : Math.min(1, ids.length);
      ids.push(eosId);
      return { ids, spans: [[start, ids.length]] };
    });
  };
}

export interface ChatEncoder {
  /** Each message with a `targetTurn` is one span. */
  sequences(chat: Chat): Encoded[];
  /** In each chat, everything from the first message with a `targetTurn` on is one span. */
  pair(chats: Chat[]): Encoded[];
  /** The ids from which the next answer is generated. They have no span. */
  prompt(chat: Chat): Encoded[];
}

/** The rendering of a chat through an answer, which is its messages from `turn` to `end`. */
type Answer = { prompt: string; text: string; turn: number; end: number };

export function chatEncoder(format: ChatFormat, eosId: number): ChatEncoder {
  const { terminatorId, stopIds, render, tokenize } = format;
  const isTarget = ({ targetTurn }: Message): boolean => targetTurn !== undefined;

  // What the template writes once, at the end of a finished chat. Phi-3's writes EOS there.
  const question = [{ role: "user", content: "?" }];
  const [closed = "", open = ""] = attempt(() => [false, true].map((isOpen) => render(question, {}, isOpen))) ?? [];
  const closing = closed.slice(commonPrefixLength(closed, open));
  const continues = (later: string, { text }: Answer): boolean =>
    later.startsWith((text.endsWith(closing) ? text.slice(0, text.length - closing.length) : text).trimEnd());

  /** `text` is the rendering of `messages`, and holds each of the answers. */
  function encode(text: string, messages: readonly Message[], answers: Answer[]): Encoded {
    const ids = tokenize(text, messages);
    const lengthOf = (start: string, end: number): number =>
      start === text ? ids.length : commonPrefixLength(tokenize(start, messages.slice(0, end)), ids);
    const spans = answers.map((one): [number, number] => [lengthOf(one.prompt, one.turn), lengthOf(one.text, one.end)]);
    if (spans.some(([start, end]) => start >= end)) throw new InputError("an answer has no tokens");
    // Without a stop token among its targets, the model would never learn to end an answer.
    const last = spans[spans.length - 1];
    if (terminatorId === undefined && !ids.slice(...last).some((id) => stopIds.includes(id))) {
      ids.length = last[1];
      last[1] = ids.push(eosId);
    }
    return { ids, spans, turns: answers.map(({ turn }) => messages[turn].targetTurn as number) };
  }

  function sequences(given: Chat): Encoded[] {
    const [{ messages, variables }] = format.fit([given]);
    const groups: Answer[][] = [];
    let previous: Answer | undefined;
    for (const [turn, message] of messages.entries()) {
      if (!isTarget(message)) continue;
      const through = { messages: messages.slice(0, turn + 1), variables };
      const answer = { ...renderAnswer(format, through, turn, previous?.end ?? 0), turn, end: turn + 1 };
      if (previous && continues(answer.text, previous)) groups[groups.length - 1].push(answer);
      else groups.push([answer]);
      previous = answer;
    }
    return groups.map((answers) => {
      const last = answers[answers.length - 1];
      // Turns after the last answer teach nothing. They are kept, as TRL keeps them, where they change nothing else.
      const after = last === previous ? messages.slice(last.end) : [];
      const whole =
        after.length > 0 && imagesIn(after).length === 0 && attempt(() => render(messages, variables, false));
      return encode(whole && continues(whole, last) ? whole : last.text, messages.slice(0, last.end), answers);
    });
  }

  function pair(chats: Chat[]): Encoded[] {
    return format.fit(chats).map((chat) => {
      const turn = chat.messages.findIndex(isTarget);
      const answer = { ...renderAnswer(format, chat, turn, 0), turn, end: chat.messages.length };
      return encode(answer.text, chat.messages, [answer]);
    });
  }

  function prompt(given: Chat): Encoded[] {
    const [{ messages, variables }] = format.fit([given]);
    const text = render(messages, variables, true);
    checkWritten(messages, text);
    return [{ ids: tokenize(text, messages), spans: [] }];
  }

  return { sequences, pair, prompt };
}

/** Undefined if the template refuses. */
function attempt<T>(render: () => T): T | undefined {
  try {
    return render();
  } catch (error) {
    if (!(error instanceof InputError)) throw error;
  }
}
