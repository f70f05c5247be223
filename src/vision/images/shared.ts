// What the readers of image files share.

import { InputError } from "../../errors.ts";

export interface Size {
  readonly width: number;
  readonly height: number;
}

export interface RgbImage extends Size {
  /** [height, width, 3] */
  readonly rgb: Uint8Array;
}

/** One format's view of a file, or of its first bytes. Nothing large is allocated yet. */
export interface ParsedImage extends Size {
  /** As EXIF numbers it, from 1 to 8. The size and the pixels are as stored. */
  readonly orientation: number;
  /** Only for a whole file, whose size is already checked. */
  decode(): Promise<Uint8Array>;
}

/** Undefined if the bytes end before the header does. */
export type ImageParser = (name: string, bytes: Uint8Array) => ParsedImage | undefined;

export function damagedImage(name: string, why: string): InputError {
  return new InputError(`${name} is damaged: ${why}. Copy or save it again.`);
}

export function cutImage(name: string): InputError {
  return new InputError(`${name} is cut short: it ends before the image does. Copy or download it again.`);
}

export function unreadImage(name: string, what: string): InputError {
  return new InputError(`${name} is ${what}. Save it as an ordinary PNG or JPEG, in RGB or grey.`);
}
