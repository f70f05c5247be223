// The vision tower's input: images split into patches. The patches that are averaged into one vector lie together, so
// that pooling is a plain mean.

import type { VisionConfig } from "../../models/vision.ts";

/** For each patch as the tower takes it, its place in the image's row-major order. */
export function patchOrder({ imageSize, patchSize, tokens }: VisionConfig): number[] {
  const [side, pools] = [Math.floor(imageSize / patchSize), Math.sqrt(tokens)];
  const span = side / pools;
  return Array.from({ length: side * side }, (_, index) => {
    const [pool, within] = [Math.floor(index / span ** 2), index % span ** 2];
    const row = Math.floor(pool / pools) * span + Math.floor(within / span);
    return row * side + (pool % pools) * span + (within % span);
  });
}

/** [images * patches, 3 * patchSize²], normalised. A patch has a convolution filter's layout: colour, row, column. */
export function patchesOf(vision: VisionConfig, images: readonly Uint8Array[]): Float32Array {
  const { imageSize, patchSize, rescale, mean, std } = vision;
  const [order, side] = [patchOrder(vision), Math.floor(imageSize / patchSize)];
  const values = new Float32Array(images.length * order.length * 3 * patchSize ** 2);
  let next = 0;
  for (const pixels of images) {
    for (const patch of order) {
      const corner = (Math.floor(patch / side) * imageSize + (patch % side)) * patchSize;
      for (let colour = 0; colour < 3; colour++) {
        for (let y = 0; y < patchSize; y++) {
          for (let x = 0; x < patchSize; x++)
            values[next++] = (pixels[3 * (corner + y * imageSize + x) + colour] * rescale - mean[colour]) / std[colour];
        }
      }
    }
  }
  return values;
}
