// Whether the browser keeps this site's runs. By default its storage is "best effort": any browser may evict it when the
// disk fills, and Safari deletes it after seven days of use without a visit. Persistent storage is exempt from both.

export type Persistence =
  | { persistent: true }
  /** Both are sentences that a page can show as they are. */
  | { persistent: false; reason: string; fix: string };

/** Whether the site's storage is persistent. It asks for nothing, and never rejects. */
export async function checkStorage(): Promise<Persistence> {
  if (await globalThis.navigator?.storage?.persisted?.().catch(() => false)) return { persistent: true };
  return {
    persistent: false,
    reason:
      "This site's storage is not persistent, so the browser may delete what it holds. Any browser may when the disk " +
      "is nearly full, and Safari does after seven days without a visit.",
    fix: "Download what you want to keep.",
  };
}

/**
 * Asks for persistent storage, as `train` does. Firefox asks its user, and this waits for the answer. Chrome and Safari
 * decide by themselves, and favour a site that is installed as an app. It never rejects.
 */
export async function persistStorage(): Promise<Persistence> {
  await globalThis.navigator?.storage?.persist?.().catch(() => {});
  return checkStorage();
}
