// Image preprocessing: decodes a file and resizes it to the square that the vision tower takes.

import type { ByteSource } from "../../io/store.ts";
import type { VisionConfig } from "../../models/vision.ts";
import { decodeImage } from "./image.ts";
import { resize } from "./resize.ts";

/** [imageSize, imageSize, 3] bytes. The model itself rescales and normalises them. */
export async function loadPixels(
  source: ByteSource,
  { imageSize, resample }: Pick<VisionConfig, "imageSize" | "resample">,
): Promise<Uint8Array> {
  return resize(await decodeImage(source), imageSize, resample);
}
