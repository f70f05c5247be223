// libvorbis, in WebAssembly.

export { VorbisDecoder } from "../generated/decoders/libvorbis.js";
