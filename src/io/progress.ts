// Long work before the first step, such as a download, reports through a callback. A run reports through events.

/** Long work, such as a download. `done` and `total` are in the same unit. */
export interface Progress {
  what: string;
  done: number;
  total: number;
}

export type Preparing = { type: "preparing" } & Progress;

export interface Watch {
  readonly signal?: AbortSignal;
  onProgress?(progress: Progress): void;
}

/** Runs `work`, and yields its latest report whenever there is a new one. Leaving early aborts the work and waits for it. */
export async function* reporting<T>(
  signal: AbortSignal | undefined,
  work: (watch: Watch) => Promise<T>,
): AsyncGenerator<Preparing, T> {
  const left = new AbortController();
  let latest: Progress | undefined;
  let wake = (): void => {};
  let done = false;
  const result = work({
    signal: signal ? AbortSignal.any([signal, left.signal]) : left.signal,
    onProgress(progress) {
      latest = progress;
      wake();
    },
  });
  const settle = (): void => {
    done = true;
    wake();
  };
  const settled = result.then(settle, settle);
  try {
    while (latest || !done) {
      const progress = latest;
      latest = undefined;
      if (progress) yield { type: "preparing", ...progress };
      else await new Promise<void>((resolve) => (wake = resolve));
    }
    return await result;
  } finally {
    left.abort();
    await settled;
  }
}
