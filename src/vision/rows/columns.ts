// Finds a row's images in its columns.

import type { ImageRef } from "../../data/chat/chat.ts";
import { parseCell, textOf } from "../../data/chat/messages.ts";
import { isJsonObject } from "../../io/text.ts";
import { isImageName } from "./names.ts";
import { readImageRef } from "./parts.ts";

/** With `columns: image=none`, the rows are read as if they had no images. */
export const NO_IMAGES = "none";

/**
 * `value` is the row's image column, and `isMapped` says that `columns` named it. An ImageFolder's metadata has
 * `file_name` instead, which counts only if it names an image: rows of source code have that column too.
 */
export function columnImages(fields: Record<string, unknown>, value: unknown, isMapped: boolean): ImageRef[] {
  const listOf = (cell: unknown): unknown[] => [parseCell(cell) ?? []].flat();
  const [listed, files] = [listOf(value), isMapped ? [] : listOf(fields.file_name ?? fields.file_names)];
  const isLocalImage = (image: unknown): boolean =>
    typeof image === "object" || (looksLikeImage(image) && !/^http/.test(`${image}`));
  const images = files.some(isImageName) && !listed.some(isLocalImage) ? files : listed;
  return images.flatMap((image) => readImageRef(image, "image") ?? []);
}

/** The first column that seems to hold an image. */
export function likelyImageColumn(fields: Record<string, unknown>): string | undefined {
  return Object.keys(fields).find((key) =>
    [fields[key]].flat().some((value) => looksLikeImage(value) && !/\s/.test(textOf(value) ?? "")),
  );
}

function looksLikeImage(value: unknown): boolean {
  if (isJsonObject(value)) return value.bytes instanceof Uint8Array;
  return typeof value === "string" && (value.startsWith("data:image/") || (value.length < 1000 && isImageName(value)));
}
