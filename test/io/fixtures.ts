import { type ByteSource, bytesSource } from "../../src/io/store.ts";

/** Property tests are seeded, so that a failure in CI is the same failure at home. */
export const seeded = { seed: 20240520, numRuns: 200 };

export function textSource(name: string, text: string): ByteSource {
  return bytesSource(name, new TextEncoder().encode(text));
}

export async function* streamOf<T>(...items: T[]): AsyncIterable<T> {
  yield* items;
}

export async function collect<T>(items: AsyncIterable<T>): Promise<T[]> {
  const all: T[] = [];
  for await (const item of items) all.push(item);
  return all;
}

export async function joinBytes(chunks: AsyncIterable<Uint8Array>): Promise<Uint8Array> {
  return new Uint8Array(Buffer.concat(await collect(chunks)));
}
