// The images that rows name. Each one's header is read before training starts, so a missing image is found at once.
// After that only its place is kept, and its pixels are made when a row is read.

import type { ImageRef } from "../../data/chat/chat.ts";
import { type DataFile, located } from "../../data/datasets/attachments.ts";
import { InputError } from "../../errors.ts";
import { BoundedCache } from "../../io/bounded-cache.ts";
import { Checksum } from "../../io/checksum.ts";
import type { DataRecord, Reread } from "../../io/records/shared.ts";
import { type ByteSource, bytesSource } from "../../io/store.ts";
import { MAX_HELD_IMAGE_BYTES } from "../../limits.ts";
import type { VisionConfig } from "../../models/vision.ts";
import { probeImage } from "../images/image.ts";
import { loadPixels } from "../images/pixels.ts";
import { bytesOfDataUrl, dataUrlFinder, isDataUrl } from "./data-urls.ts";

export interface OpenImage {
  /** Follows the content, not the path. */
  readonly mark: string;
  /** [imageSize, imageSize, 3]. They are shared, so nobody may change them. */
  load(): Promise<Uint8Array>;
}

/** Room for a hundred of Gemma 3's images, and for the unpacked pages of a few Parquet row groups. */
const CACHED_PIXEL_BYTES = 2 ** 28;
const CACHED_PAGE_BYTES = 2 ** 28;
/** So much of a file's start, middle and end stands for it. Reading all would take as long as an epoch. */
const MARK_BYTES = 2048;

type Place = Pick<DataRecord, "where" | "reread"> & { source?: ByteSource; file?: DataFile };

export class ImageOpener {
  private readonly vision: Pick<VisionConfig, "imageSize" | "resample">;
  private readonly pixels = new BoundedCache(CACHED_PIXEL_BYTES);
  private readonly pages = new BoundedCache(CACHED_PAGE_BYTES);
  /** Many rows may ask about one file. */
  private readonly marks = new Map<ByteSource, string>();
  private urls?: { source: ByteSource; find(url: string): Reread | undefined };
  private heldBytes = 0;

  constructor(vision: Pick<VisionConfig, "imageSize" | "resample">) {
    this.vision = vision;
  }

  /** `index` is the image's in its row. A fault is an InputError that names both. */
  open(image: ImageRef, index: number, place: Place): Promise<OpenImage> {
    const isNamed = typeof image === "string" && !isDataUrl(image);
    return located(place.where, isNamed ? this.named(image, place) : this.embedded(image, `image ${index + 1}`, place));
  }

  private async named(path: string, { where, file }: Place): Promise<OpenImage> {
    if (path.length > 4096) throw new InputError("an image's text is too long for a path. Base64 needs a data: URL.");
    if (/^[a-z][a-z\d]+:\/\//i.test(path) && !/^file:/i.test(path))
      throw new InputError(`${path} is a URL, and images are never fetched. Download it, and give its path.`);
    if (!file) throw new InputError(`${path}: these rows come with no files. Give the image as a data: URL.`);
    const { source } = await file.attach(path.replace(/^file:\/\//i, ""));
    const mark = this.marks.get(source) ?? (await markOf(source));
    this.marks.set(source, mark);
    return this.fromFile(where, mark, source);
  }

  private async embedded(image: ImageRef, name: string, place: Place): Promise<OpenImage> {
    const bytes = typeof image === "string" ? bytesOfDataUrl(image) : image;
    const mark = await markOf(bytesSource(name, bytes));
    const reread = typeof image === "string" ? await this.findUrl(image, place) : place.reread?.(image);
    if (reread) return this.fromPlace(place.where, mark, name, reread);
    this.heldBytes += bytes.length;
    if (this.heldBytes > MAX_HELD_IMAGE_BYTES) {
      throw new InputError(
        `these images cannot be read one by one, and at most ${MAX_HELD_IMAGE_BYTES} bytes of them are kept in memory. ` +
          "Save the data as plain UTF-8 or as plain Parquet, or the images as files.",
      );
    }
    return this.fromFile(place.where, mark, bytesSource(name, new Uint8Array(bytes)));
  }

  private async findUrl(url: string, { source }: Place): Promise<Reread | undefined> {
    if (source && this.urls?.source !== source) this.urls = { source, find: await dataUrlFinder(source) };
    return source && this.urls?.find(url);
  }

  // What these two return outlives the row. They are apart from the others so that it holds on to none of its bytes.

  private fromFile(where: string, mark: string, source: ByteSource): OpenImage {
    return { mark, load: () => this.cached(where, source, async () => source) };
  }

  private fromPlace(where: string, mark: string, name: string, reread: Reread): OpenImage {
    return { mark, load: () => this.cached(where, reread, async () => bytesSource(name, await reread(this.pages))) };
  }

  private cached(where: string, key: object, open: () => Promise<ByteSource>): Promise<Uint8Array> {
    const make = async (): Promise<Uint8Array> => loadPixels(await open(), this.vision);
    return located(where, this.pixels.get(key, 3 * this.vision.imageSize ** 2, make));
  }
}

/** It also checks the header. */
async function markOf(source: ByteSource): Promise<string> {
  const { size } = source;
  await probeImage(source);
  const checksum = new Checksum().update(`${size} `);
  if (size <= 3 * MARK_BYTES) checksum.update(await source.read(0, size));
  else
    for (const share of [0, 0.5, 1])
      checksum.update(await source.read(Math.floor(share * (size - MARK_BYTES)), MARK_BYTES));
  return checksum.hex().slice(0, 16);
}
