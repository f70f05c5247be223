// Keeps the screen on, since a laptop that sleeps stops training. A browser drops the lock whenever the tab is hidden.

/** Holds the lock until the returned function is called. Where it is refused, training simply goes on without. */
export function keepAwake(): () => void {
  let held: Promise<WakeLockSentinel | undefined> | undefined;
  const take = (): void => {
    if (!document.hidden) held = navigator.wakeLock?.request("screen").catch(() => undefined);
  };
  take();
  document.addEventListener("visibilitychange", take);
  return () => {
    document.removeEventListener("visibilitychange", take);
    held?.then((lock) => lock?.release());
  };
}
