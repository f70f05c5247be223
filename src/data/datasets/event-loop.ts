// A loop that awaits only resolved promises blocks the event loop, so a request to stop never reaches it. Long loops
// therefore yield to the event loop now and then.

const BUSY_MS = 50;

/** Returns a function to await in each iteration. It yields every BUSY_MS, and throws once the signal is aborted. */
export function eventLoopYielder(signal?: AbortSignal): () => Promise<void> {
  let lastYield = performance.now();
  return async () => {
    if (performance.now() - lastYield > BUSY_MS) {
      await nextTask();
      lastYield = performance.now();
    }
    signal?.throwIfAborted();
  };
}

/** Resolves in a new macrotask. setTimeout would do too, but a hidden tab throttles timers to one a second. */
function nextTask(): Promise<void> {
  const { port1, port2 } = new MessageChannel();
  return new Promise((resolve) => {
    port1.addEventListener("message", () => resolve(port1.close()));
    port1.start();
    port2.postMessage(null);
  });
}
