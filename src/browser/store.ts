// The worker's files. They live in its memory, and downloaded models also in the Cache API, which outlasts the page.

import { MemoryStore } from "../formats/memory-store.ts";
import { blobSource, type Content } from "../formats/store.ts";

export const DOWNLOADS = ".cache/hub";

export class BrowserStore extends MemoryStore {
  /** An earlier page's download comes back when it is asked for, and `fetchModel` asks for each file by name. */
  override async kind(path: string): Promise<"file" | "folder" | undefined> {
    const kind = await super.kind(path);
    if (kind || !isDownload(path)) return kind;
    const blob = await withCache(async (cache) => (await cache.match(keyOf(path)))?.blob());
    if (blob) this.mount(path, blobSource(path, blob));
    return blob && "file";
  }

  override async write(path: string, content: Content): Promise<void> {
    if (!isDownload(path)) return super.write(path, content);
    const blob = await blobOf(content);
    const kept = await withCache(async (cache) => {
      await cache.put(keyOf(path), new Response(blob));
      return (await cache.match(keyOf(path)))?.blob();
    });
    // The kept copy is on disk, so the one in memory can go.
    this.mount(path, blobSource(path, kept ?? blob));
  }
}

function isDownload(path: string): boolean {
  return path.startsWith(`${DOWNLOADS}/`);
}

/** The Cache API names its entries by URL. This one is never requested. */
function keyOf(path: string): string {
  return `https://shadergrad.invalid/${path.split("/").map(encodeURIComponent).join("/")}`;
}

/** Storage may be full or forbidden. A download then lasts as long as the page. */
async function withCache<T>(use: (cache: Cache) => Promise<T>): Promise<T | undefined> {
  try {
    return await use(await caches.open("shadergrad-models"));
  } catch {
    return undefined;
  }
}

async function blobOf(content: Content): Promise<Blob> {
  const chunks = typeof content === "string" || content instanceof Uint8Array ? [content] : content;
  const parts: Blob[] = [];
  for await (const chunk of chunks) parts.push(new Blob([chunk as BlobPart]));
  return new Blob(parts);
}
