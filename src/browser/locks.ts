// Locks that every tab of a site sees, and that come free when their tab closes. Where Web Locks are forbidden, so is
// storage: tabs then share nothing, and a lock need only hold within this worker.

const PREFIX = "shadergrad:";

const mine = new Set<string>();

/** Resolves to the function that frees the lock, or to nothing if another tab still holds it after `patienceMs`. */
export async function tryLock(name: string, patienceMs = 0): Promise<(() => Promise<void>) | undefined> {
  if (mine.has(name)) return undefined;
  mine.add(name);
  const free = await webLock(name, patienceMs).catch((error: Error) =>
    error.name === "TimeoutError" || error.name === "AbortError" ? undefined : async () => {},
  );
  if (free) return () => free().then(() => void mine.delete(name));
  mine.delete(name);
  return undefined;
}

/** The names of the locks that any tab holds. */
export async function heldLocks(): Promise<string[]> {
  const { held = [] } = (await globalThis.navigator?.locks?.query().catch(() => undefined)) ?? {};
  const shared = held.flatMap(({ name }) => (name?.startsWith(PREFIX) ? [name.slice(PREFIX.length)] : []));
  return [...new Set([...mine, ...shared])];
}

/** A Web Lock is held until the promise of its callback settles. */
function webLock(name: string, patienceMs: number): Promise<(() => Promise<void>) | undefined> {
  return new Promise((resolve, reject) => {
    const options = patienceMs > 0 ? { signal: AbortSignal.timeout(patienceMs) } : { ifAvailable: true };
    const freed: Promise<unknown> = navigator.locks.request(PREFIX + name, options, async (lock) => {
      if (!lock) return resolve(undefined);
      await new Promise<void>((free) =>
        resolve(async () => {
          free();
          await freed;
        }),
      );
    });
    freed.catch(reject);
  });
}
