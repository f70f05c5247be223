// Tells the site's other tabs that a run was saved, renamed or deleted, so that they read it again.

import { worker } from "../worker/client.ts";

const channel = new BroadcastChannel("shadergrad-runs");

export function announceChange(): void {
  channel.postMessage(undefined);
}

/** For a change that this tab's own views do not know of either. */
export function announceEverywhere(): void {
  announceChange();
  channel.dispatchEvent(new Event("message"));
}

/** Tries to store the runs that are only in this tab's memory. Any change may have made room. */
export async function storeAgain(): Promise<void> {
  if (await worker.ask("keepRuns", [])) announceEverywhere();
}

/** A tab that closes announces nothing, so `listener` is also called when this one gets the focus. Returns its remover. */
export function onChange(listener: () => void): () => void {
  const controller = new AbortController();
  channel.addEventListener("message", listener, controller);
  addEventListener("focus", listener, controller);
  return () => controller.abort();
}
