// The types and errors that the PNG, JPEG and WebP readers share.

import { InputError } from "../../errors.ts";

export interface Size {
  readonly width: number;
  readonly height: number;
}

export interface RgbImage extends Size {
  /** [height, width, 3] */
  readonly rgb: Uint8Array;
}

/** An image whose header has been read. Its size and pixels are as stored, before the orientation is applied. */
export interface ParsedImage extends Size {
  /** The EXIF orientation, from 1 to 8. */
  readonly orientation: number;
  /** Needs the parser to have been given the whole file. */
  decode(): Promise<Uint8Array>;
}

/** Alpha compositing over a white background. */
export function overWhite(level: number, alpha: number): number {
  return alpha === 255 ? level : Math.round((level * alpha) / 255) + 255 - alpha;
}

export function damagedImage(name: string, why: string): InputError {
  return new InputError(`${name} is damaged: ${why}. Copy or save it again.`);
}

export function truncatedImage(name: string): InputError {
  return new InputError(`${name} is truncated: it ends before the image does. Copy or download it again.`);
}

export function unsupportedImage(name: string, what: string): InputError {
  return new InputError(`${name} is ${what}. Save it as an ordinary PNG or JPEG, in RGB or grey.`);
}
