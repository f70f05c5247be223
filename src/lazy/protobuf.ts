// pbf, which reads and writes protocol buffers.

export { PbfReader, PbfWriter } from "pbf";
