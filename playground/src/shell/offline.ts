// Makes the built page work offline. sw.js, which the build writes, stores every file of the site. A new version is
// fetched in the background and takes over only when all the site's tabs are closed, so it never disturbs a run.

const AFTER_LOAD_MS = 4000;
/** An early click most likely starts training, whose first loss should not wait for these downloads. */
const AFTER_CLICK_MS = 15_000;

export function prepareForOffline(): void {
  if (!import.meta.env.PROD || !isSecureContext) return;
  const register = async (): Promise<void> => {
    removeEventListener("click", postpone);
    try {
      await navigator.serviceWorker.register("./sw.js");
    } catch {
      // Storage is forbidden or full, or the network is gone. The page works as before.
    }
  };
  const timer = setTimeout(register, AFTER_LOAD_MS);
  const postpone = (): void => {
    clearTimeout(timer);
    setTimeout(register, AFTER_CLICK_MS);
  };
  addEventListener("click", postpone, { once: true });
}
