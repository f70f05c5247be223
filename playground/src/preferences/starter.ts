// The starter: a nano model that writes reviews, made by `npm run train:starter`. It comes with the page, so that
// every stage can start at once.

/// <reference types="vite/client" />

import type { Store } from "../../../src/io/index.ts";

/** From each file's path in the source to its address. The build makes those right for a page and for a worker. */
const FILES = import.meta.glob<string>("../../models/starter-*/*", {
  query: "?url&no-inline",
  import: "default",
  eager: true,
});

/** Its name follows its weights, so a newer starter never replaces one that a run began from. */
export const STARTER = `models/${Object.keys(FILES)[0].split("/").at(-2)}`;

async function download(url: string): Promise<Uint8Array> {
  const response = await fetch(url).catch(() => undefined);
  // Some hosts answer for a missing file with the page itself.
  if (!response?.ok || response.headers.get("content-type")?.includes("html")) {
    throw new Error("The starter model could not be downloaded. Check the connection, and reload the page.");
  }
  return new Uint8Array(await response.arrayBuffer());
}

/** The folder appears whole or not at all, so any number of tabs may call this at once. */
export async function installStarter(store: Store): Promise<void> {
  if (await store.kind(STARTER)) return;
  const draft = `models/.draft-${Math.random().toString(36).slice(2)}`;
  try {
    const contents = await Promise.all(Object.values(FILES).map(download));
    for (const [i, path] of Object.keys(FILES).entries())
      await store.write(`${draft}/${path.split("/").at(-1)}`, contents[i]);
    await store.rename(draft, STARTER);
  } catch (error) {
    await store.remove(draft);
    if (!(await store.kind(STARTER))) throw error;
  }
}
