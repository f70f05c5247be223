// Tells the site's other tabs that a run was saved, renamed or deleted, so that they read it again.

const channel = new BroadcastChannel("shadergrad-runs");

export function announceChange(): void {
  channel.postMessage(undefined);
}

/** A tab that closes announces nothing, so `listener` is also called when this one gets the focus. Returns its remover. */
export function onChange(listener: () => void): () => void {
  const controller = new AbortController();
  channel.addEventListener("message", listener, controller);
  addEventListener("focus", listener, controller);
  return () => controller.abort();
}
