/** Includes unsupported formats, so that such a file gets an error that names its format and is not read as text. */
export function isImageName(name: unknown): boolean {
  return typeof name === "string" && /\.(a?png|jpe?g|jfif|webp|gif|bmp|tiff?|avif|heic|dcm)$/i.test(name.trim());
}
