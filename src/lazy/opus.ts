// libopus, in WebAssembly.

export { OpusDecoder } from "../generated/decoders/libopus.js";
