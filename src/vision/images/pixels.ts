// From an image file to the square of bytes that a model is shown.

import type { ByteSource } from "../../io/store.ts";
import type { VisionConfig } from "../../models/vision.ts";
import { decodeImage } from "./image.ts";
import { resize } from "./resize.ts";

/** [imageSize, imageSize, 3]. The model rescales and normalises them. */
export async function loadPixels(
  source: ByteSource,
  { imageSize, resample }: Pick<VisionConfig, "imageSize" | "resample">,
): Promise<Uint8Array> {
  return resize(await decodeImage(source), imageSize, resample);
}
