// Large libraries and data that not every run needs. Each is loaded when it is first used.
//
// An app's bundler may inline every dynamic import of a worker, as Vite does by default. So in the package each file
// named below is a self-contained module, and is imported by URL, which a bundler copies as an asset
// (scripts/bundle-lazy.ts). Such a file may import only libraries, data, types and its own folder: a class of ours would be a
// second copy.

export const loadCsvParser = () => import("./csv.ts");
export const loadFlacReader = () => import("./audio/flac.ts");
export const loadGgufWriter = () => import("./gguf/gguf.ts");
export const loadGlobMatcher = () => import("./glob.ts");
export const loadJpegDecoder = () => import("./jpeg.ts");
export const loadLruCache = () => import("./lru-cache.ts");
export const loadMobyDick = () => import("./moby-dick.ts");
export const loadModelCard = () => import("./model-card.ts");
export const loadMp3Reader = () => import("./audio/mp3.ts");
export const loadOggReader = () => import("./audio/ogg.ts");
export const loadOpusDecoder = () => import("./opus.ts");
export const loadParquet = () => import("./parquet.ts");
export const loadParquetCodecs = () => import("./parquet-codecs.ts");
export const loadProtobuf = () => import("./protobuf.ts");
export const loadTokenizers = () => import("./tokenizers.ts");
export const loadVorbisDecoder = () => import("./vorbis.ts");
export const loadWebpDecoder = () => import("./webp.ts");
export const loadYaml = () => import("./yaml.ts");
export const loadZip = () => import("./zip.ts");
