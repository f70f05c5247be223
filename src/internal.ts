// What the runner and the playground need beyond the public API. The package does not export this file, so
// anything here may change.

export { GpuError, InputError } from "./errors.ts";
export { type ByteSource, type Content, checkRange, type Store } from "./formats/store.ts";
