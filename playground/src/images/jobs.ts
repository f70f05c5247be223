// The worker's side of images.

import type { Context } from "../../../src/browser/internal.ts";
import { layoutReader } from "../../../src/data/index.ts";
import { InputError } from "../../../src/errors.ts";
import { configOf, openModelSource, PRESETS } from "../../../src/hf/index.ts";
import { blobSource, readRecords } from "../../../src/io/index.ts";
import { isImageName, likelyImageColumn, loadPixels } from "../../../src/vision/index.ts";
import { STARTER } from "../preferences/starter.ts";
import { VISION_PRESET } from "../train/stages.ts";

/** Rows of R, G and B bytes, as a model is shown them. */
export interface Square {
  readonly side: number;
  readonly pixels: Uint8Array;
}

/** So many files, and so many rows of each, tell what kind of data it is. */
const FIRST_FILES = 3;
const FIRST_ROWS = 20;

async function visionOf({ host, signal }: Context, model: string) {
  return configOf(await openModelSource(host, { model }, { signal })).vision;
}

export async function readsImages(context: Context, model: string): Promise<boolean> {
  if (model === STARTER || Object.hasOwn(PRESETS, model)) return model === VISION_PRESET;
  return (await visionOf(context, model)) !== undefined;
}

export async function asSeenBy(context: Context, model: string, file: File): Promise<Square> {
  const vision = await visionOf(context, model);
  if (!vision) throw new InputError("This model reads no images.");
  return { side: vision.imageSize, pixels: await loadPixels(blobSource(file.name, file), vision) };
}

/** What is wrong with a file is left for the run's plan to say. */
export async function hasImages(_: Context, files: readonly File[]): Promise<boolean> {
  if (files.some(({ name }) => isImageName(name))) return true;
  for (const file of files.slice(0, FIRST_FILES)) if (await startsWithImages(file).catch(() => false)) return true;
  return false;
}

async function startsWithImages(file: File): Promise<boolean> {
  if (/\.(txt|md|bin)(\.gz)?$/i.test(file.name)) return false;
  const read = layoutReader({ kind: "sequences", note() {} });
  let rows = 0;
  for await (const { value, inTable } of readRecords(blobSource(file.name, file), () => {})) {
    try {
      if ("images" in read(value, { inTable })) return true;
    } catch {
      // Its other columns may still have to be named.
      if (likelyImageColumn(value)) return true;
    }
    if (++rows === FIRST_ROWS) break;
  }
  return false;
}
