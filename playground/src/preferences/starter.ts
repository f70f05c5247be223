// The nano models that come with the page, so that every stage can start at once. `npm run train:starter` makes them.

/// <reference types="vite/client" />

import type { Store } from "../../../src/io/index.ts";

/** From each file's path in the source to its address. The build makes those right for a page and for a worker. */
const FILES = import.meta.glob<string>("../../models/*/*", {
  query: "?url&no-inline",
  import: "default",
  eager: true,
});

/** A name follows its weights, so a newer model never replaces one that a run began from. */
const NAMES = Object.keys(FILES).map((path) => `models/${path.split("/").at(-2)}`);
const named = (start: string): string => NAMES.find((name) => name.startsWith(`models/${start}-`)) as string;

/** It writes reviews. */
export const STARTER = named("starter");
/** It sorts digits right about half of the time, which leaves GRPO something to find and something to learn. */
export const HALF_TRAINED = named("sorter");

export function isStarter(model: unknown): model is string {
  return NAMES.includes(model as string);
}

async function download(url: string): Promise<Uint8Array> {
  const response = await fetch(url).catch(() => undefined);
  // Some hosts answer for a missing file with the page itself.
  if (!response?.ok || response.headers.get("content-type")?.includes("html")) {
    throw new Error("The starter model could not be downloaded. Check the connection, and reload the page.");
  }
  return new Uint8Array(await response.arrayBuffer());
}

/** The folder appears whole or not at all, so any number of tabs may call this at once. */
export async function installStarter(store: Store, model = STARTER): Promise<void> {
  if (await store.kind(model)) return;
  const paths = Object.keys(FILES).filter((path) => path.includes(`/${model}/`));
  const draft = `models/.draft-${Math.random().toString(36).slice(2)}`;
  try {
    const contents = await Promise.all(paths.map((path) => download(FILES[path])));
    for (const [i, path] of paths.entries()) await store.write(`${draft}/${path.split("/").at(-1)}`, contents[i]);
    await store.rename(draft, model);
  } catch (error) {
    await store.remove(draft);
    if (!(await store.kind(model))) throw error;
  }
}
