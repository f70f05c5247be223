// Text generation: a prompt or a chat to token ids, and sampled ids back to text.

import type { Message } from "../data/chat/chat.ts";
import { continuationDecoder, type Tokenizer } from "../data/tokenizers/tokenizer.ts";
import { InputError } from "../errors.ts";
import { promptFormOf, samplingOf } from "../hf/generation-config.ts";
import { type ModelSource, stopIdsOf } from "../hf/model-source.ts";
import type { Store } from "../io/store.ts";
import type { Decoder } from "../models/decoder.ts";
import type { Generation } from "../models/generator.ts";
import type { ShownImage } from "../models/vision.ts";
import { GENERATE_SCHEMA, type GenerateOptions, type GenerateSettings } from "../runs/config/generate-schema.ts";
import { givenOptions } from "../runs/config/options.ts";

/**
 * Yields the text as it is written, and returns whether the model ended it with a stop token.
 * `store` is where images are found that are given by their paths.
 */
export async function* generateText(
  model: Decoder,
  source: ModelSource,
  prompt: string | readonly Message[],
  settings: GenerateOptions = {},
  store?: Store,
  cache?: Generation["cache"],
): AsyncGenerator<string, boolean> {
  if (typeof settings !== "object")
    throw new InputError("generate needs its options as an object, such as { maxNewTokens: 50 }.");
  const { signal, images: files = [], withoutAdapter, ...options } = settings;
  const given = givenOptions(GENERATE_SCHEMA, options);
  const { seed = Math.floor(Math.random() * 2 ** 32), stop = [] } = given;
  const { tokenizer, ids, stopIds, images } = await encodePrompt(model, source, prompt, given, files, store);
  // Decoding leaves out special tokens, so one that is a stop string is known by its id.
  stopIds.push(
    ...tokenizer.addedTokens.flatMap(({ id, content, special }) => (special && stop.includes(content) ? id : [])),
  );
  // A page loads generation only when it needs it.
  const { generateMany } = await import("../models/generator.ts");
  const generation = { ...samplingOf(source, given), signal, withoutAdapter, cache };
  const reader = continuationDecoder(tokenizer, ids);
  let ended = false;
  async function* pieces(): AsyncGenerator<string> {
    for await (const { id, stops } of generateMany(model, [{ prompt: ids, seed, stopIds, images }], generation)) {
      if (stops) ended = true;
      else yield reader.push(id);
    }
    yield reader.flush();
  }
  yield* untilStop(pieces(), stop);
  return ended;
}

/**
 * The text before the first stop string to be completed, however the pieces divide it. An ending that may become a stop
 * string is held back until the next pieces decide. No piece is empty.
 */
export async function* untilStop(pieces: AsyncIterable<string>, stops: readonly string[]): AsyncGenerator<string> {
  let held = "";
  for await (const piece of pieces) {
    const text = held + piece;
    const [first] = stops
      .map((stop) => ({ start: text.indexOf(stop), end: text.indexOf(stop) + stop.length }))
      .filter(({ start }) => start >= 0)
      .sort((a, b) => a.end - b.end || a.start - b.start);
    let safe = first?.start ?? 0;
    while (!first && safe < text.length && !stops.some((stop) => stop.startsWith(text.slice(safe)))) safe++;
    if (safe > 0) yield text.slice(0, safe);
    if (first) return;
    held = text.slice(safe);
  }
  if (held) yield held;
}

type Prompt = { ids: number[]; stopIds: number[]; images?: ShownImage[] };

/** The ids from which the model writes, and those at which it stops. */
export async function encodePrompt(
  model: Decoder,
  source: ModelSource,
  input: string | readonly Message[],
  settings: GenerateSettings,
  files: readonly (string | Blob)[] = [],
  store?: Store,
): Promise<Prompt & { tokenizer: Tokenizer }> {
  const { tokenizer } = source;
  if (!tokenizer) throw new InputError("The model has no tokenizer.json. Give one with `tokenizer`.");
  const { vocabSize, vision } = model.config;
  if (!Array.isArray(files)) throw new InputError("images must be a list of paths or files.");
  if (files.length > 0 && !vision) throw new InputError(`${source.name}: this model reads no images.`);
  const prompt = inPromptForm(source, input, settings, files.length > 0);
  const { ids, stopIds, images }: Prompt =
    typeof prompt === "string"
      ? { ids: openingOf(tokenizer, prompt), stopIds: [] }
      : vision && files.length > 0
        ? await (await import("./image-prompt.ts")).promptWithImages(tokenizer, prompt, files, vision, store)
        : await chatOf(tokenizer, prompt);
  if (ids.some((id) => id >= vocabSize && !(images && id === vision?.ids.placeholder))) {
    throw new InputError(
      `The tokenizer gives ids outside the model's vocabulary of ${vocabSize}. Is it the model's own?`,
    );
  }
  return { tokenizer, ids, images, stopIds: [...stopIdsOf(source), ...stopIds] };
}

/** Plain text or a chat, as the model was trained unless `settings` say otherwise. */
function inPromptForm(
  source: ModelSource,
  prompt: string | readonly Message[],
  settings: GenerateSettings,
  hasImages: boolean,
): string | readonly Message[] {
  const form = promptFormOf(source);
  const needsChat = typeof prompt !== "string" || hasImages;
  // An empty prompt asks nothing, so the model writes from the start.
  const { chat = needsChat || (form.chat && prompt !== ""), systemPrompt = form.systemPrompt } = settings;
  if (!chat) {
    if (needsChat) throw new InputError("Messages and images go through the chat template. Leave out `chat: false`.");
    if (settings.systemPrompt) throw new InputError("`systemPrompt` needs `chat`.");
    return prompt;
  }
  const messages = typeof prompt === "string" ? [{ role: "user", content: prompt }] : prompt;
  if (!Array.isArray(messages)) throw new InputError("A prompt is text, or a list of messages.");
  const hasSystem = ["system", "developer"].includes(messages[0]?.role);
  return systemPrompt && !hasSystem ? [{ role: "system", content: systemPrompt }, ...messages] : messages;
}

/** A page loads the template engine only when it needs it. */
async function chatOf(tokenizer: Tokenizer, messages: readonly Message[]): Promise<Prompt> {
  const { chatPrompt, withChatTemplate } = await import("../data/chat/chat.ts");
  return chatPrompt(withChatTemplate(tokenizer), messages);
}

/** The model needs something to continue. Without a prompt, that is the start of a document, or else of a line. */
function openingOf(tokenizer: Tokenizer, prompt: string): number[] {
  const ids = tokenizer.encode(prompt);
  if (ids.length > 0) return ids;
  return tokenizer.bosId === undefined ? tokenizer.encode("\n") : [tokenizer.bosId];
}
