// What the runner and the playground may import from this folder. The package does not export it.

export { loadPixels } from "./images/pixels.ts";
export { likelyImageColumn } from "./rows/columns.ts";
export { isImageName } from "./rows/names.ts";
export { CAPTION_PROMPT } from "./rows/parts.ts";
