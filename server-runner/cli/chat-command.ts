// `runner chat`: a conversation, in which each line of standard input is a message. Standard output has only the answers.

import { createInterface } from "node:readline";
import type { z } from "zod";
import { InputError } from "../../src/errors.ts";
import { type Conversation, openConversation } from "../../src/inference/index.ts";
import { type GenerateOptions, optionsOf, TYPES } from "../../src/runs/index.ts";
import { GENERATE_FLAGS, withModel } from "./model-commands.ts";
import { printable, tell } from "./terminal.ts";
import { withFlags } from "./with-flags.ts";

const option = optionsOf("Sampling");

export const CHAT_FLAGS = GENERATE_FLAGS.extend({
  prompt: option(TYPES.text, undefined, "The first message"),
  image: option(TYPES.files, undefined, {
    help: "A PNG, JPEG or WebP to show with the first message. Repeat it for several",
    placeholder: "FILE",
  }),
  chat: option(TYPES.flag, undefined, "Changes nothing: messages always go through the chat template"),
});

export async function chatCommand(settings: Partial<z.output<typeof CHAT_FLAGS>>): Promise<void> {
  const { model, adapter, otherBase, tokenizer, quantize, prompt, image: images, ...sampling } = settings;
  if (sampling.chat === false) throw new InputError("A chat needs the chat template. For plain text, use generate.");
  const onNote = (message: string): void => tell(`Note: ${message}`);
  await withModel(
    openConversation,
    { model, adapter, otherBase, tokenizer, quantize, onNote },
    (conversation, signal) => converse(conversation, prompt, { ...sampling, images }, signal),
  );
}

async function converse(
  conversation: Conversation,
  first: string | undefined,
  options: GenerateOptions,
  signal: AbortSignal,
): Promise<void> {
  const terminal = Boolean(process.stdin.isTTY && process.stderr.isTTY);
  const reader = createInterface({ input: process.stdin, output: terminal ? process.stderr : undefined, signal });
  const lines = reader[Symbol.asyncIterator]();
  let answering: AbortController | undefined;
  let isOpen = true;
  reader.on("close", () => {
    isOpen = false;
  });
  // On a terminal, Ctrl-C reaches the reader as a key, and is no signal to the process.
  reader.on("SIGINT", () => {
    if (answering) return answering.abort();
    if (!reader.line) tell("\nCtrl-D leaves.");
    reader.write(null, { ctrl: true, name: "e" });
    reader.write(null, { ctrl: true, name: "u" });
  });
  signal.addEventListener("abort", () => answering?.abort());

  /** Undefined at the end of the input. */
  async function nextLine(): Promise<string | undefined> {
    if (terminal && isOpen) reader.prompt();
    return (await lines.next()).value;
  }

  if (terminal) tell("Ctrl-C stops an answer, /clear forgets the conversation, and Ctrl-D leaves.");
  try {
    for (let line = first ?? (await nextLine()); line !== undefined && !signal.aborted; line = await nextLine()) {
      const text = line.trim();
      if (text === "/exit") return;
      if (text === "/clear") {
        conversation.clear();
        if (terminal) tell("The conversation is forgotten.");
      } else if (text) {
        answering = new AbortController();
        try {
          if (!(await show(conversation.say(text, { ...options, signal: answering.signal })))) return;
        } catch (error) {
          // Someone who is typing can go on: with another message, or after /clear.
          if (!terminal || !(error instanceof InputError)) throw error;
          tell(`Error: ${withFlags(error.message)}`);
        }
        answering = undefined;
      }
    }
    if (terminal) tell("");
    signal.throwIfAborted();
  } finally {
    reader.close();
  }
}

/** False once standard output's reader has left. */
async function show(answer: AsyncIterable<string>): Promise<boolean> {
  const write = (text: string): Promise<boolean> =>
    new Promise((written) => process.stdout.write(printable(text), (error) => written(!error)));
  for await (const piece of answer) if (!(await write(piece))) return false;
  return write("\n");
}
