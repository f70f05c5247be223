// libwebp, in WebAssembly.

import { type Libwebp, startLibwebp as start, wasm } from "../generated/decoders/libwebp.js";

export function startLibwebp(): Promise<Libwebp> {
  return start({ wasmBinary: wasm });
}
