// The columns that hold a row's images.

import type { ImageRef } from "../../data/chat/chat.ts";
import { textOf, unpacked } from "../../data/chat/messages.ts";
import { isJsonObject } from "../../io/text.ts";
import { isImageName } from "./names.ts";
import { readImageRef } from "./parts.ts";

/** With `columns: image=none`, the rows are read as if they had no images. */
export const NO_IMAGES = "none";

/**
 * `found` are the row's fields, and `value` that of its image column. An image folder's metadata has `file_name`
 * instead. That counts only where it names an image, since rows of source code have one too.
 */
export function columnImages(found: Record<string, unknown>, value: unknown, isNamed: boolean): ImageRef[] {
  const listOf = (cell: unknown): unknown[] => [unpacked(cell) ?? []].flat();
  const [listed, files] = [listOf(value), isNamed ? [] : listOf(found.file_name ?? found.file_names)];
  const isOwn = (image: unknown): boolean =>
    typeof image === "object" || (looksLikeImage(image) && !/^http/.test(`${image}`));
  const images = files.some(isImageName) && !listed.some(isOwn) ? files : listed;
  return images.flatMap((image) => readImageRef(image, "image") ?? []);
}

/** The first column that seems to hold an image. */
export function likelyImageColumn(found: Record<string, unknown>): string | undefined {
  return Object.keys(found).find((key) =>
    [found[key]].flat().some((value) => looksLikeImage(value) && !/\s/.test(textOf(value) ?? "")),
  );
}

function looksLikeImage(value: unknown): boolean {
  if (isJsonObject(value)) return value.bytes instanceof Uint8Array;
  return typeof value === "string" && (value.startsWith("data:image/") || (value.length < 1000 && isImageName(value)));
}
