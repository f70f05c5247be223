// A conversation with a model: its messages so far, and the KV cache that has read them.

import type { Message } from "../data/chat/chat.ts";
import { CausalLM } from "../hf/causal-lm.ts";
import { promptFormOf } from "../hf/generation-config.ts";
import type { Host } from "../host.ts";
import type { GenerateOptions } from "../runs/config/generate-schema.ts";
import { generateText } from "./generate.ts";
import { type LoadOptions, openTrained } from "./language-model.ts";
import { PrefixCache } from "./prefix-cache.ts";

export interface Conversation {
  /** Yields the answer in pieces. One that is stopped stays in the history as far as it got, and one that fails does not. */
  say(text: string, options: GenerateOptions): AsyncGenerator<string>;
  clear(): void;
  /** Frees the GPU. */
  dispose(): Promise<void>;
}

export async function openConversation(
  host: Host,
  { signal, onProgress, onNote, quantize, ...names }: LoadOptions,
): Promise<Conversation> {
  const source = await openTrained(host, names, { signal, onProgress });
  if (promptFormOf(source).chat === false)
    onNote?.("This model's run trained it on plain text, not on chats. `generate` prompts it as it was trained.");
  const device = await host.openDevice();
  try {
    const model = new CausalLM(device, source, { quantize, trains: false });
    await model.load(signal);
    const cache = new PrefixCache(model.decoder);
    let history: Message[] = [];
    return {
      async *say(text, options) {
        // `parts` keeps the images with the first message.
        const hasImages = history.length === 0 && options.images?.length;
        const messages = [...history, { role: "user", content: text, ...(hasImages && { parts: [] }) }];
        let answer = "";
        for await (const piece of generateText(model.decoder, model.source, messages, options, host.store, cache)) {
          answer += piece;
          yield piece;
        }
        history = [...messages, { role: "assistant", content: answer }];
      },
      clear() {
        history = [];
      },
      dispose: async () => device.destroy(),
    };
  } catch (error) {
    device.destroy();
    throw error;
  }
}
