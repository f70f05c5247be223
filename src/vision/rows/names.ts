/** Also in the formats that are not read, so that such a file is refused by name, and not taken for something else. */
export function isImageName(name: unknown): boolean {
  return typeof name === "string" && /\.(a?png|jpe?g|jfif|webp|gif|bmp|tiff?|avif|heic|dcm)$/i.test(name.trim());
}
