// What a visitor gives to a stage that no address can hold.

import { hash32 } from "../../../../src/random.ts";
import { isImageName } from "../../../../src/vision/index.ts";

/** An image file counts as this much text, since a model is shown all images at one size. */
const IMAGE_BYTES = 300;

/** A Hugging Face model, and where the worker finds it. It has either an id or files. */
export interface OpenedModel {
  readonly path: string;
  readonly id?: string;
  readonly files?: readonly File[];
}

export interface Inputs {
  readonly pasted: string;
  readonly files: readonly File[];
  readonly opened?: OpenedModel;
  /** For DPO: the prompts that a rule's pairs are sampled from, and the pairs that were picked by hand. */
  readonly prompts?: readonly string[];
  readonly picks: readonly object[];
  /** For KTO. */
  readonly thumbs: readonly object[];
  /** For GRPO: the code in the reward's editor. */
  readonly reward?: string;
}

export const NO_INPUTS: Inputs = { pasted: "", files: [], picks: [], thumbs: [] };

export function isImage({ name }: File): boolean {
  return isImageName(name);
}

export function areImages(files: readonly File[]): boolean {
  return files.length > 0 && files.every(isImage);
}

export function bytesOf(files: readonly File[]): number {
  return files.reduce((sum, file) => sum + (isImage(file) ? IMAGE_BYTES : file.size), 0);
}

/** A short text that changes when the value does. A file is known by its name, size and date. */
export function fingerprint(value: unknown): string {
  const text = JSON.stringify([value], (_, part) =>
    part instanceof File ? [part.name, part.size, part.lastModified] : part,
  );
  let hash = 0;
  for (let i = 0; i < text.length; i++) hash = hash32(hash, text.charCodeAt(i));
  return `${text.length}-${hash.toString(16)}`;
}
