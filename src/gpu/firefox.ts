// Firefox looks for finished GPU work only every 100 ms, and at each submit (https://bugzil.la/1870699). Left alone, it
// would take 100 ms for each generated token, and every timing would measure that wait.

/** Submits nothing, again and again, until `wait` ends. The gaps grow, so that a long wait does not fill the queue. */
export async function pollUntil(wait: Promise<unknown>, queue: GPUQueue): Promise<void> {
  const ended = wait.catch(() => {}).then(() => true);
  for (let ms = 1; !(await Promise.race([ended, new Promise((wake) => setTimeout(wake, ms))])); ms *= 1.03) {
    queue.submit([]);
  }
}
