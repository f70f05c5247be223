// Bytes from a file, seen as 16- or 32-bit words. Our formats are little-endian, as is every machine with WebGPU,
// so no bytes are swapped.

type WordArray<T> = {
  readonly BYTES_PER_ELEMENT: number;
  new (buffer: ArrayBuffer, byteOffset: number, length: number): T;
};

/** A view where the bytes are aligned for one, and a copy where they are not. */
export function asWords<T>(type: WordArray<T>, bytes: Uint8Array): T {
  const aligned = bytes.byteOffset % type.BYTES_PER_ELEMENT === 0 ? bytes : new Uint8Array(bytes);
  return new type(aligned.buffer as ArrayBuffer, aligned.byteOffset, bytes.length / type.BYTES_PER_ELEMENT);
}

/** The view's own bytes, not those of the whole buffer behind it. */
export function asBytes(view: ArrayBufferView): Uint8Array {
  return new Uint8Array(view.buffer, view.byteOffset, view.byteLength);
}

export function viewOf(bytes: Uint8Array): DataView {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
}
