// Places a row's images in its chat. A message may name an image itself, or have an empty slot that the next image of
// the row's image column fills. An unusable row throws an InputError, to which the caller adds the file and line.

import { type ImageRef, imagesIn, type Message, type Part } from "../../data/chat/chat.ts";
import { InputError } from "../../errors.ts";
import { isJsonObject } from "../../io/text.ts";

/** The prompt for rows that have only an image and a caption. */
export const CAPTION_PROMPT = "Describe this image.";

/** How LLaVA's and LLaMA-Factory's data marks an image's slot in the text. */
const IMAGE_TAG = "<image>";

/** An image as a part or a column gives it. The `datasets` library writes {bytes, path}, and OpenAI's API {url}. */
export function readImageRef(value: unknown, column: string): ImageRef | undefined {
  if (value instanceof Uint8Array) return value;
  if (typeof value === "string") return value.trim() || undefined;
  if (value === undefined || value === null) return undefined;
  const keys = ["bytes", "path", "url"];
  if (isJsonObject(value) && keys.some((key) => key in value)) {
    const inner = keys.map((key) => value[key]).find(Boolean);
    if (inner instanceof Uint8Array || !isJsonObject(inner)) return readImageRef(inner, column);
  }
  throw new InputError(`"${column}" must give each image as a path, a data: URL or its bytes`);
}

export function withImagesFirst(message: Message, images: readonly (ImageRef | undefined)[]): Message {
  const imageParts = images.map((image): Part => ({ type: "image", image }));
  return {
    ...message,
    parts: imageParts.length > 0 ? [...imageParts, { type: "text", text: message.content }] : undefined,
  };
}

/** Returns the chats with their slots filled, and all their images in order. A pair's two chats must have the same. */
export function placeImages(
  given: readonly Message[][],
  promptTurns: number,
  column: readonly ImageRef[],
): { chats: Message[][]; images: ImageRef[] } {
  const chats = given.map((chat) => fillImageSlots(withImageSlots(chat, column.length), column));
  for (const chat of chats) {
    // In a preference pair, everything after the prompt is a target.
    const answers = chat.filter(({ role }, turn) => role === "assistant" || (chats.length > 1 && turn >= promptTurns));
    if (imagesIn(answers).length > 0) throw new InputError("an answer has an image, and only text can be predicted");
  }
  const [images, others = images] = chats.map((chat) => imagesIn(chat) as ImageRef[]);
  if (images.length !== others.length || images.some((image, i) => !sameImage(image, others[i])))
    throw new InputError("chosen and rejected have different images");
  return { chats, images };
}

/** Removes the image parts and the prompts' image tags. */
export function withoutImages(chat: readonly Message[]): Message[] {
  return chat.map(({ parts: _, ...message }) => {
    const { role, content } = message;
    return { ...message, role, content: role === "assistant" ? content : content.replaceAll(IMAGE_TAG, "") };
  });
}

/** Gives slots to a chat that has no image parts: at its tags, or else before the first user message, as TRL does. */
function withImageSlots(chat: Message[], count: number): Message[] {
  if (count === 0 || imagesIn(chat).length > 0) return chat;
  // An answer may mention the tag as text, so the prompts' tags are tried first.
  const inPrompts = chat.map((message) => (message.role === "assistant" ? message : splitAtTags(message)));
  if (imagesIn(inPrompts).length === count) return inPrompts;
  if (chat.some(({ content }) => content.includes(IMAGE_TAG))) return chat.map(splitAtTags);
  const first = chat.findIndex(({ role }) => role === "user");
  return chat.map((message, turn) =>
    turn === first ? withImagesFirst(message, Array(count).fill(undefined)) : message,
  );
}

function splitAtTags(message: Message): Message {
  const texts = message.content.split(IMAGE_TAG);
  const parts = texts.flatMap((text): Part[] => [{ type: "image" }, { type: "text", text }]).slice(1);
  return texts.length > 1 ? { ...message, content: texts.join(""), parts } : message;
}

function fillImageSlots(chat: Message[], column: readonly ImageRef[]): Message[] {
  const images = imagesIn(chat);
  const slots = images.filter((image) => image === undefined).length;
  // Some data sets name each image twice. The column is the one that may hold its bytes.
  const isRepeated = slots === 0 && images.length === column.length;
  if (slots !== column.length && !isRepeated) {
    const counted = (count: number): string => `${count} image${count === 1 ? "" : "s"}`;
    throw new InputError(`the messages have places for ${counted(slots)}, but the row has ${counted(column.length)}`);
  }
  let next = 0;
  const fill = (part: Part): Part => {
    if (part.type === "text" || (part.image !== undefined && !isRepeated)) return part;
    const image = column[next++];
    return { ...part, image: typeof image === "string" ? (part.image ?? image) : image };
  };
  return chat.map((message) => (message.parts ? { ...message, parts: message.parts.map(fill) } : message));
}

function sameImage(a: ImageRef, b: ImageRef): boolean {
  if (a === b || typeof a === "string" || typeof b === "string") return a === b;
  return a.length === b.length && a.every((byte, at) => byte === b[at]);
}
