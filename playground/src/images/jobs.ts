// The worker's side of images.

import type { Context } from "../../../src/browser/internal.ts";
import { InputError } from "../../../src/errors.ts";
import { configOf, openModelSource, PRESETS } from "../../../src/hf/index.ts";
import { blobSource } from "../../../src/io/index.ts";
import { loadPixels } from "../../../src/vision/index.ts";
import { isStarter } from "../preferences/starter.ts";
import { VISION_PRESET } from "../train/stages.ts";

/** Rows of R, G and B bytes, as a model is shown them. */
export interface Square {
  readonly side: number;
  readonly pixels: Uint8Array;
}

async function visionOf({ host, signal }: Context, model: string) {
  return configOf(await openModelSource(host, { model }, { signal })).vision;
}

export async function readsImages(context: Context, model: string): Promise<boolean> {
  if (isStarter(model) || Object.hasOwn(PRESETS, model)) return model === VISION_PRESET;
  return (await visionOf(context, model)) !== undefined;
}

export async function asSeenBy(context: Context, model: string, file: File): Promise<Square> {
  const vision = await visionOf(context, model);
  if (!vision) throw new InputError("This model reads no images.");
  return { side: vision.imageSize, pixels: await loadPixels(blobSource(file.name, file), vision) };
}
