// zip.js, in its build without WebAssembly.

export { Reader, ZipReader, ZipWriter } from "@zip.js/zip.js/lib/zip-core-native.js";
