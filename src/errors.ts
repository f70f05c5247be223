/** The caller's files, settings or arguments are wrong. The message says where, what, and what to do. */
export class InputError extends Error {
  override name = "InputError";
}

/** The GPU is missing, refused the work, ran out of memory or was lost. No result of that work can be trusted. */
export class GpuError extends Error {
  override name = "GpuError";
}
