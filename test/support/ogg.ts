/** A copy of an Ogg file in which `edit` has changed each page, and the checksums are right again. */
export function editOggPages(file: Uint8Array, edit: (page: Buffer) => void): Buffer {
  const bytes = Buffer.from(file);
  for (let at = 0; at < bytes.length; ) {
    const lacing = bytes.subarray(at + 27, at + 27 + bytes[at + 26]);
    const end = lacing.reduce((sum, size) => sum + size, at + 27 + lacing.length);
    const page = bytes.subarray(at, end);
    edit(page);
    let crc = 0;
    for (const byte of page.fill(0, 22, 26)) {
      crc ^= byte << 24;
      for (let bit = 0; bit < 8; bit++) crc = (crc << 1) ^ (crc < 0 ? 0x04c11db7 : 0);
    }
    page.writeInt32LE(crc, 22);
    at = end;
  }
  return bytes;
}
