// The GGUF container, version 3: typed metadata, a table of tensors, then the tensors' bytes, each aligned to 32.
// Sizes are known beforehand, so the file is written as a stream.

export type GgufType = "f32" | "f16" | "bf16" | "q8_0" | "q4_0";

const VALUE_TYPES = { u32: 4, i32: 5, f32: 6, bool: 7, string: 8 };
const ARRAY = 9;
const ALIGNMENT = 32;
/** A quantized type has one f16 scale for each block of this many weights. */
export const BLOCK = 32;

/** ggml's number for each type, llama.cpp's for a file that is mostly of it, and the size of a block. */
export const TYPES = {
  f32: { id: 0, fileType: 0, bytes: 128 },
  f16: { id: 1, fileType: 1, bytes: 64 },
  bf16: { id: 30, fileType: 32, bytes: 64 },
  q8_0: { id: 8, fileType: 7, bytes: 34 },
  q4_0: { id: 2, fileType: 2, bytes: 18 },
};

type Scalar = number | boolean | string;
export type Value = readonly [type: keyof typeof VALUE_TYPES, value: Scalar | readonly Scalar[] | undefined];
/** A key without a value is left out. */
export type Metadata = Record<string, Value>;

export interface Weight {
  readonly name: string;
  readonly shape: readonly number[];
  /** Whole rows, in order. */
  chunks(): AsyncIterable<Float32Array>;
}

export interface Rounding {
  f32ToF16(values: Float32Array, name?: string): Uint16Array;
  f32ToBf16(values: Float32Array): Uint16Array;
}

/** llama.cpp could not run this model as it runs here. */
export class Unsupported extends Error {}

export function sizeOf(shape: readonly number[]): number {
  return shape.reduce((product, size) => product * size, 1);
}

export async function* writeGguf(
  metadata: Metadata,
  tensors: readonly (Weight & { type: GgufType })[],
  rounding: Rounding,
): AsyncIterable<Uint8Array> {
  const entries = Object.entries(metadata).filter(([, [, value]]) => value !== undefined);
  const header = new Header();
  header.put("u32", 0x46554747, 3); // "GGUF", and the version.
  header.put("u64", tensors.length, entries.length);
  for (const [key, [type, value]] of entries) {
    header.put("string", key);
    if (Array.isArray(value)) {
      header.put("u32", ARRAY, VALUE_TYPES[type]);
      header.put("u64", value.length);
    } else header.put("u32", VALUE_TYPES[type]);
    for (const each of [value].flat()) header.put(type, each as Scalar);
  }
  const sizes = tensors.map(({ shape, type }) => (sizeOf(shape) * TYPES[type].bytes) / BLOCK);
  let offset = 0;
  for (const [index, { name, shape, type }] of tensors.entries()) {
    header.put("string", name);
    header.put("u32", shape.length);
    header.put("u64", ...shape.toReversed()); // ggml lists the innermost axis first.
    header.put("u32", TYPES[type].id);
    header.put("u64", offset);
    offset += aligned(sizes[index]);
  }
  yield header.bytes.subarray(0, aligned(header.length));

  for (const [index, tensor] of tensors.entries()) {
    for await (const values of tensor.chunks()) {
      const { buffer, byteOffset, byteLength } = encode(values, tensor.type, `"${tensor.name}"`, rounding);
      yield new Uint8Array(buffer, byteOffset, byteLength);
    }
    yield new Uint8Array(aligned(sizes[index]) - sizes[index]);
  }
}

function aligned(size: number): number {
  return Math.ceil(size / ALIGNMENT) * ALIGNMENT;
}

function encode(values: Float32Array, type: GgufType, name: string, rounding: Rounding): ArrayBufferView {
  if (type === "f32") return values;
  if (type === "f16") return rounding.f32ToF16(values, name);
  if (type === "bf16") return rounding.f32ToBf16(values);

  // Absmax quantization, as ggml's reference does it. A block is its scale, then its integers.
  const { bytes: size } = TYPES[type];
  const scales = new Float32Array(values.length / BLOCK);
  const bytes = new Uint8Array(scales.length * size);
  for (let block = 0; block < scales.length; block++) {
    const [first, start] = [block * BLOCK, block * size + 2];
    let extreme = 0;
    for (let i = first; i < first + BLOCK; i++) if (Math.abs(values[i]) > Math.abs(extreme)) extreme = values[i];
    // Four bits run from -8 to 7, so the scale takes the sign that sends the extreme weight to -8.
    scales[block] = type === "q8_0" ? Math.abs(extreme) / 127 : extreme / -8;
    const inverse = scales[block] ? Math.fround(1 / scales[block]) : 0;
    for (let i = 0; i < BLOCK; i++) {
      const scaled = Math.fround(values[first + i] * inverse);
      if (type === "q8_0") bytes[start + i] = Math.sign(scaled) * Math.round(Math.abs(scaled));
      // A block's first half is in the low nibbles.
      else bytes[start + (i % 16)] |= Math.min(15, Math.trunc(Math.fround(scaled + 8.5))) << (i < 16 ? 0 : 4);
    }
  }
  const view = new DataView(bytes.buffer);
  for (const [block, half] of rounding.f32ToF16(scales, name).entries()) view.setUint16(block * size, half, true);
  return bytes;
}

/** Little-endian values in a buffer that grows. */
class Header {
  bytes = new Uint8Array(0);
  length = 0;
  readonly #encoder = new TextEncoder();

  put(type: Value[0] | "u64", ...values: Scalar[]): void {
    for (const value of values) {
      if (type === "string") {
        const text = this.#encoder.encode(String(value));
        this.put("u64", text.length);
        this.#take(text.length);
        this.bytes.set(text, this.length - text.length);
      } else if (type === "u64") this.#take(8).setBigUint64(0, BigInt(value), true);
      else if (type === "bool") this.#take(1).setUint8(0, Number(value));
      else this.#take(4)[type === "f32" ? "setFloat32" : "setUint32"](0, Number(value), true);
    }
  }

  #take(size: number): DataView {
    this.length += size;
    if (aligned(this.length) > this.bytes.length) {
      const grown = new Uint8Array(2 * aligned(this.length));
      grown.set(this.bytes);
      this.bytes = grown;
    }
    return new DataView(this.bytes.buffer, this.length - size, size);
  }
}
