// The two kinds of error that the library throws on purpose. Any other is a bug.

/** The caller's files, settings or arguments are wrong. The message says where, what, and what to do. */
export class InputError extends Error {
  override name = "InputError";
}

/** @internal A row could not be used, and nothing of its step was applied. So the steps before it are worth saving. */
export class RowError extends InputError {}

/** @internal A tensor is larger than the adapter can bind. A smaller micro-batch may mend that. */
export class BindingError extends InputError {}

/** The GPU is missing, refused the work, ran out of memory or was lost. No result of that work can be trusted. */
export class GpuError extends Error {
  override name = "GpuError";
  /** Set when a retry may help: on a new device, with a smaller batch, or with a lower learning rate. */
  readonly reason: "lost" | "out-of-memory" | "diverged" | undefined;

  constructor(message?: string, options?: { reason?: GpuError["reason"]; cause?: unknown }) {
    super(message, options);
    this.reason = options?.reason;
  }
}
