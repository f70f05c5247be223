// A chat's turns. In each, the model answers, and then the model that its run started from answers the same prompt.

import type { Message } from "../../../src/data/index.ts";
import { Action } from "../ui/action.svelte.ts";
import { worker } from "../worker/client.ts";
import type { ChatSetup } from "./jobs.ts";
import { chatOf } from "./rating.ts";
import type { Text } from "./thumbs.ts";

export class Answer {
  text = $state("");
  /** Only one that has "ended" drew the stop token. One that is "cut off" reached the most tokens. */
  status = $state<"writing" | "ended" | "cut off" | "stopped">("writing");
}

export interface Turn {
  /** What the visitor typed. */
  readonly message: string;
  /** What the models were given. */
  readonly prompt: Text;
  readonly hasImage: boolean;
  /** One for each speaker. */
  readonly answers: readonly Answer[];
}

export class Conversation {
  turns = $state.raw<readonly Turn[]>([]);
  readonly writing = new Action();

  clear(): void {
    this.writing.stop();
    [this.turns, this.writing.problem] = [[], undefined];
  }

  /** Without `chat`, the message is a text to continue, and replaces the last. */
  say(message: string, { speakers, systemPrompt }: ChatSetup, chat: boolean, image?: File): Promise<void> {
    const earlier = chat ? this.turns.filter(({ answers }) => answers[0].text) : [];
    const history = earlier.flatMap(({ message, answers }): Message[] => [
      { role: "user", content: message },
      { role: "assistant", content: answers[0].text },
    ]);
    const [first, ...rest] = [...history, { role: "user", content: message }];
    // `parts` keeps the image with the first message.
    const prompt = chat ? chatOf(systemPrompt, [image ? { ...first, parts: [] } : first, ...rest]) : message;
    const answers = speakers.map(() => new Answer());
    this.turns = [...earlier, { message, prompt, hasImage: image !== undefined, answers }];

    const options = {
      chat,
      systemPrompt: "",
      seed: Math.floor(Math.random() * 2 ** 32),
      // For an image, greedy decoding shows best what the model has learned.
      ...(image && { images: [image], temperature: 0 }),
    };
    return this.writing.run(async (signal) => {
      try {
        for (const [index, answer] of answers.entries()) {
          for await (const piece of worker.follow("write", [speakers[index], prompt, options], signal)) {
            if (typeof piece === "string") answer.text += piece;
            else if (piece.ended) answer.status = "ended";
          }
          signal.throwIfAborted();
          if (answer.status === "writing") answer.status = "cut off";
        }
      } finally {
        for (const answer of answers) if (answer.status === "writing") answer.status = "stopped";
      }
    });
  }
}
