// Work that never waits for a disk would keep out a request to stop. So a long loop rests now and then.

const BUSY_MS = 50;

/** A function to await in each turn of a loop. It throws once the signal is aborted. */
export function resting(signal?: AbortSignal): () => Promise<void> {
  let rested = performance.now();
  return async () => {
    if (performance.now() - rested > BUSY_MS) {
      await nextTask();
      rested = performance.now();
    }
    signal?.throwIfAborted();
  };
}

/** Lets messages and signals in. A timer would do too, but a hidden tab holds each one back for a second. */
function nextTask(): Promise<void> {
  const { port1, port2 } = new MessageChannel();
  return new Promise((resolve) => {
    port1.addEventListener("message", () => resolve(port1.close()));
    port1.start();
    port2.postMessage(null);
  });
}
