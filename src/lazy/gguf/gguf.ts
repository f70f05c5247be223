// A language model as one GGUF file for llama.cpp, with a Modelfile for Ollama. This folder is loaded on demand and
// imports no code of ours, so runs/gguf.ts passes in what it needs.

import type { ModelConfig } from "../../models/config.ts";
import { architectureOf, hyperparameters } from "./architecture.ts";
import { type Chat, jinjaOf, modelfileOf, sampleChat, type Turn } from "./chat.ts";
import { BLOCK, type GgufType, type Rounding, TYPES, Unsupported, type Weight, writeGguf } from "./file.ts";
import { ggufTensors } from "./tensors.ts";
import { type Tokenizer, vocabularyOf } from "./vocabulary.ts";

type Conversation = { messages: readonly Turn[]; variables: Record<string, unknown> };

export interface Exported<T extends Tokenizer> {
  readonly source: { readonly name: string; readonly json: Record<string, unknown>; readonly tokenizer?: T };
  readonly config: ModelConfig;
  /** Under transformers' names. */
  readonly weights: readonly Weight[];
  readonly stopIds: readonly number[];
  readonly form: { readonly chat?: boolean; readonly systemPrompt?: string };
}

export interface Library<T> extends Rounding {
  InputError: new (message: string) => Error;
  hasChatTemplate(tokenizer: T): boolean;
  withChatTemplate(tokenizer: T, template?: string): T;
  chatFormat(tokenizer: T): {
    readonly stopIds: number[];
    fit(chats: Conversation[]): Conversation[];
    render(messages: readonly Turn[], variables: Record<string, unknown>, addGenerationPrompt: boolean): string;
  };
}

/** The GGUF file and its Modelfile, by name. Whatever is refused is refused here, before any weight is read. */
export function ggufFiles<T extends Tokenizer>(
  { source, config, weights, stopIds: ownStops, form }: Exported<T>,
  library: Library<T>,
  fileName = "model.gguf",
  dtype: GgufType = "f32",
): Record<string, string | AsyncIterable<Uint8Array>> {
  const { tokenizer } = source;
  if (!Object.hasOwn(TYPES, dtype)) throw new library.InputError(`\`dtype\` must be one of ${Object.keys(TYPES)}.`);
  if (!tokenizer) throw new library.InputError("A GGUF file holds the tokenizer. Give one with `tokenizer`.");
  try {
    const architecture = architectureOf(String(source.json.model_type), config);
    const chat = form.chat || library.hasChatTemplate(tokenizer) ? chatOf(tokenizer, library, form) : undefined;
    const stopIds = [...new Set([...(chat?.stopIds ?? []), ...ownStops])];
    const { metadata, tokens, addedBos } = vocabularyOf(tokenizer, config.vocabSize, stopIds, chat && sampleChat(chat));
    const tensors = ggufTensors(architecture, config, weights).map((each) => ({ ...each, type: typeOf(each, dtype) }));
    const file = writeGguf(
      {
        "general.architecture": ["string", architecture],
        "general.file_type": ["u32", TYPES[dtype].fileType],
        "general.quantization_version": ["u32", 2],
        ...hyperparameters(architecture, config),
        ...metadata,
        "tokenizer.chat_template": ["string", chat && jinjaOf(chat)],
      },
      tensors,
      library,
    );
    const stops = stopIds.flatMap((id) => tokens[id] ?? []);
    const modelfile = modelfileOf(fileName, stops, addedBos, chat);
    return { [fileName]: file, [fileName.replace(/(\.gguf)?$/i, ".Modelfile")]: modelfile };
  } catch (error) {
    if (!(error instanceof Unsupported)) throw error;
    throw new library.InputError(`${source.name} cannot be written as GGUF: ${error.message}. Export it as a folder.`);
  }
}

function chatOf<T extends Tokenizer>(
  tokenizer: T,
  library: Library<T>,
  { systemPrompt }: { systemPrompt?: string },
): Chat & { stopIds: number[] } {
  const format = library.chatFormat(tokenizer);
  const templateIn = ({ files }: T): string | undefined => files["chat_template.jinja"];
  const template =
    templateIn(library.withChatTemplate(tokenizer)) ?? templateIn(library.withChatTemplate(tokenizer, "default"));
  function render(given: Turn[]): string {
    const [{ messages, variables }] = format.fit([{ messages: given, variables: {} }]);
    return format.render(messages, variables, true);
  }
  return { template: template as string, systemPrompt, render, stopIds: format.stopIds };
}

function typeOf({ name, shape }: Weight, dtype: GgufType): GgufType {
  // ggml adds, scales and convolves only with f32.
  if (shape.length === 1 || /conv(1d)?\.weight|position_embd/.test(name)) return "f32";
  if (!dtype.startsWith("q")) return dtype;
  if (shape[1] % BLOCK !== 0) return "f16";
  // Four bits cost the most in the head, which is often the embedding too.
  return /^(token_embd|output)\./.test(name) ? "q8_0" : dtype;
}
