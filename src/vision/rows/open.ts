// Lazy loading of the images that rows name. Every header is read before training starts, so a missing image is found
// at once. After that only its location is kept, and it is decoded when a batch needs it.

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
  /** A fingerprint of the image's content. It does not depend on the path. */
  readonly mark: string;
  /** [imageSize, imageSize, 3]. The array is shared through a cache, so do not modify it. */
  load(): Promise<Uint8Array>;
}

/** Room for a hundred of Gemma 3's images, and for the decompressed pages of a few Parquet row groups. */
const PIXEL_CACHE_BYTES = 2 ** 28;
const PAGE_CACHE_BYTES = 2 ** 28;
/** A fingerprint samples this much of a file's start, middle and end. Reading it all would take as long as an epoch. */
const SAMPLE_BYTES = 2048;

type RowOrigin = Pick<DataRecord, "where" | "reread"> & { source?: ByteSource; file?: DataFile };

export class ImageOpener {
  private readonly vision: Pick<VisionConfig, "imageSize" | "resample">;
  private readonly pixels = new BoundedCache(PIXEL_CACHE_BYTES);
  private readonly pages = new BoundedCache(PAGE_CACHE_BYTES);
  /** Many rows may name the same file. */
  private readonly fingerprints = new Map<ByteSource, string>();
  private urls?: { source: ByteSource; find(url: string): Reread | undefined };
  private heldBytes = 0;

  constructor(vision: Pick<VisionConfig, "imageSize" | "resample">) {
    this.vision = vision;
  }

  /** `index` is the image's position in its row. An error names the row and the image. */
  open(image: ImageRef, index: number, origin: RowOrigin): Promise<OpenImage> {
    const isPath = typeof image === "string" && !isDataUrl(image);
    return located(
      origin.where,
      isPath ? this.openPath(image, origin) : this.openEmbedded(image, `image ${index + 1}`, origin),
    );
  }

  private async openPath(path: string, { where, file }: RowOrigin): Promise<OpenImage> {
    if (path.length > 4096) throw new InputError("an image's text is too long for a path. Base64 needs a data: URL.");
    if (/^[a-z][a-z\d]+:\/\//i.test(path) && !/^file:/i.test(path))
      throw new InputError(`${path} is a URL, and images are never fetched. Download it, and give its path.`);
    if (!file) throw new InputError(`${path}: these rows come with no files. Give the image as a data: URL.`);
    const { source } = await file.attach(path.replace(/^file:\/\//i, ""));
    const mark = this.fingerprints.get(source) ?? (await fingerprintOf(source));
    this.fingerprints.set(source, mark);
    return this.lazyImage(where, mark, source);
  }

  private async openEmbedded(image: ImageRef, name: string, origin: RowOrigin): Promise<OpenImage> {
    const bytes = typeof image === "string" ? bytesOfDataUrl(image) : image;
    const mark = await fingerprintOf(bytesSource(name, bytes));
    const reread = typeof image === "string" ? await this.findUrl(image, origin) : origin.reread?.(image);
    if (reread) return this.lazyImage(origin.where, mark, reread, name);
    this.heldBytes += bytes.length;
    if (this.heldBytes > MAX_HELD_IMAGE_BYTES) {
      throw new InputError(
        `these images cannot be read one by one, and at most ${MAX_HELD_IMAGE_BYTES} bytes of them are kept in memory. ` +
          "Save the data as plain UTF-8 or as plain Parquet, or the images as files.",
      );
    }
    return this.lazyImage(origin.where, mark, bytesSource(name, new Uint8Array(bytes)));
  }

  private async findUrl(url: string, { source }: RowOrigin): Promise<Reread | undefined> {
    if (source && this.urls?.source !== source) this.urls = { source, find: await dataUrlFinder(source) };
    return source && this.urls?.find(url);
  }

  /** A method of its own, so that the closure, which outlives the row, captures none of the row's bytes. */
  private lazyImage(where: string, mark: string, file: ByteSource | Reread, name = ""): OpenImage {
    const decode = async (): Promise<Uint8Array> =>
      loadPixels(typeof file === "function" ? bytesSource(name, await file(this.pages)) : file, this.vision);
    return { mark, load: () => located(where, this.pixels.get(file, 3 * this.vision.imageSize ** 2, decode)) };
  }
}

/** Also checks the image's header. */
async function fingerprintOf(source: ByteSource): Promise<string> {
  const { size } = source;
  await probeImage(source);
  const checksum = new Checksum().update(`${size} `);
  if (size <= 3 * SAMPLE_BYTES) checksum.update(await source.read(0, size));
  else
    for (const fraction of [0, 0.5, 1])
      checksum.update(await source.read(Math.floor(fraction * (size - SAMPLE_BYTES)), SAMPLE_BYTES));
  return checksum.hex().slice(0, 16);
}
