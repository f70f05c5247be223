// Large libraries and data that not every run needs. Each is loaded when it is first used.
//
// An app's bundler may inline every dynamic import of a worker, as Vite does by default. So in the package each file
// beside this one is a self-contained module, and is imported by URL, which a bundler copies as an asset
// (scripts/bundle-lazy.ts). Such a file may import only libraries and data: a class of ours would be a second copy.

export const loadCsvParser = () => import("./csv.ts");
export const loadGlobMatcher = () => import("./glob.ts");
export const loadJpegDecoder = () => import("./jpeg.ts");
export const loadLruCache = () => import("./lru-cache.ts");
export const loadMobyDick = () => import("./moby-dick.ts");
export const loadParquet = () => import("./parquet.ts");
export const loadParquetCodecs = () => import("./parquet-codecs.ts");
export const loadTokenizers = () => import("./tokenizers.ts");
export const loadYaml = () => import("./yaml.ts");
export const loadZip = () => import("./zip.ts");
