// safetensors: an 8-byte length, a JSON header of that length, then the tensors' bytes back to back.
// The header is checked in full when a file is opened. The data is read by range and written as a stream, so a
// model is never whole in host memory.
//
// In a file of QUANTIZED_FORMAT, a quantized matrix is U32 [blocks, words in a block], as quantize.ts lays it out.
// The metadata has its true shape under its name, such as "576,1536".

import { InputError } from "../errors.ts";
import { MAX_HEADER_BYTES } from "../limits.ts";
import { bf16ToF32, f16ToF32, f32ToBf16, f32ToF16, SCALED_BLOCK } from "./floats.ts";
import { dequantize, wordsInBlock } from "./quantize.ts";
import { type ByteSource, checkRange } from "./store.ts";
import { isJsonObject, parseJson } from "./text.ts";
import { asBytes, asWords } from "./words.ts";

export type FloatDtype = "F32" | "F16" | "BF16";

export const QUANTIZED_FORMAT = "shadergrad-1";

export interface TensorInfo {
  /** As safetensors spells it, or for a quantized matrix "int4" or "int8". */
  readonly dtype: string;
  readonly shape: number[];
}

export interface SafetensorsFile {
  readonly name: string;
  readonly tensors: Map<string, TensorInfo>;
  readonly metadata: Record<string, string>;
  /** `count` elements from `start` in row-major order, upcast to f32. By default, the whole tensor. */
  readFloats(name: string, start?: number, count?: number): Promise<Float32Array>;
  /** The blocks of a quantized matrix that hold these elements, as they are stored. */
  readBlocks?(name: string, start: number, count: number): Promise<Uint32Array>;
}

export interface TensorToWrite {
  readonly name: string;
  readonly shape: readonly number[];
  readonly dtype: FloatDtype;
  /** The values in row-major order, in chunks of any size. Called when the tensor's turn comes. */
  chunks(): AsyncIterable<Float32Array>;
}

export interface WordsToWrite extends Pick<TensorToWrite, "name" | "shape"> {
  readonly dtype: "U32";
  chunks(): AsyncIterable<Uint32Array>;
}

const DTYPES_BY_BITS = {
  4: ["F4"],
  6: ["F6_E2M3", "F6_E3M2"],
  8: ["BOOL", "U8", "I8", "F8_E5M2", "F8_E4M3", "F8_E8M0", "F8_E5M2FNUZ", "F8_E4M3FNUZ"],
  16: ["U16", "I16", "F16", "BF16"],
  32: ["U32", "I32", "F32"],
  64: ["U64", "I64", "F64", "C64"],
};

/** A tensor and its range of bytes, counted from the start of the data. */
interface Entry extends TensorInfo {
  readonly begin: number;
  readonly end: number;
  /** Of each code, if it is quantized. */
  readonly bits?: 4 | 8;
}

export async function openSafetensors(source: ByteSource): Promise<SafetensorsFile> {
  const { header, dataStart } = await readHeader(source);
  const { __metadata__: metadata, ...described } = header;
  if (metadata != null && !(isJsonObject(metadata) && Object.values(metadata).every((v) => typeof v === "string"))) {
    throw damaged(source, "__metadata__ must map strings to strings");
  }
  const entries = new Map(Object.entries(described).map(([name, value]) => [name, parseEntry(source, name, value)]));
  checkCoverage(source, entries, source.size - dataStart);
  for (const [name, entry] of entries) {
    if (metadata?.format === QUANTIZED_FORMAT && entry.dtype === "U32")
      entries.set(name, quantizedEntry(source, name, entry, `${metadata[name]}`));
  }

  async function readBlocks(name: string, start: number, count: number): Promise<Uint32Array> {
    const { begin, bits } = entries.get(name) as Required<Entry>;
    const [first, end] = [Math.floor(start / SCALED_BLOCK), Math.ceil((start + count) / SCALED_BLOCK)];
    const size = 4 * wordsInBlock(bits);
    return asWords(Uint32Array, await source.read(dataStart + begin + first * size, (end - first) * size));
  }

  return {
    readBlocks,
    name: source.name,
    tensors: new Map([...entries].map(([name, { dtype, shape }]) => [name, { dtype, shape }])),
    metadata: (metadata ?? {}) as Record<string, string>,
    async readFloats(name, start = 0, count) {
      const entry = entries.get(name);
      if (!entry) throw new InputError(`${source.name} has no tensor "${name}".`);
      const { dtype, shape, begin, bits } = entry;
      if (!bits && dtype !== "F32" && dtype !== "F16" && dtype !== "BF16") {
        throw new InputError(`${source.name}: "${name}" is ${dtype}. Only F32, F16 and BF16 tensors can be read.`);
      }
      count ??= elementsOf(shape) - start;
      checkRange(`${source.name}, "${name}"`, start, count, elementsOf(shape));
      const skipped = start % SCALED_BLOCK;
      if (bits) return dequantize(await readBlocks(name, start, count), bits).subarray(skipped, skipped + count);
      const width = bitsOf(dtype) / 8;
      const bytes = await source.read(dataStart + begin + start * width, count * width);
      if (dtype === "F32") return asWords(Float32Array, bytes);
      return (dtype === "F16" ? f16ToF32 : bf16ToF32)(asWords(Uint16Array, bytes));
    },
  };
}

/** transformers requires the default metadata. */
export async function* writeSafetensors(
  tensors: readonly (TensorToWrite | WordsToWrite)[],
  metadata: Record<string, string> = { format: "pt" },
): AsyncIterable<Uint8Array> {
  // Widest first, after a header padded to 8 bytes: every tensor is then aligned for a reader that memory-maps the file.
  const ordered = tensors.toSorted((a, b) => bitsOf(b.dtype) - bitsOf(a.dtype));
  const header = new Map<string, unknown>([["__metadata__", metadata]]);
  let offset = 0;
  for (const { name, dtype, shape } of ordered) {
    if (header.has(name)) throw new Error(`The tensor name "${name}" is already taken.`);
    const end = offset + (elementsOf(shape) * bitsOf(dtype)) / 8;
    header.set(name, { dtype, shape, data_offsets: [offset, end] });
    offset = end;
  }
  const json = new TextEncoder().encode(JSON.stringify(Object.fromEntries(header)));
  const start = new Uint8Array(8 + Math.ceil(json.length / 8) * 8).fill(0x20);
  new DataView(start.buffer).setBigUint64(0, BigInt(start.length - 8), true);
  start.set(json, 8);
  yield start;

  for (const tensor of ordered) {
    let written = 0;
    for await (const values of tensor.chunks()) {
      written += values.length;
      if (tensor.dtype === "F32" || values instanceof Uint32Array) yield asBytes(values);
      else yield asBytes(tensor.dtype === "F16" ? f32ToF16(values, `"${tensor.name}"`) : f32ToBf16(values));
    }
    if (written !== elementsOf(tensor.shape)) {
      throw new Error(`"${tensor.name}" has shape [${tensor.shape}] but gave ${written} values.`);
    }
  }
}

async function readHeader(source: ByteSource): Promise<{ header: Record<string, unknown>; dataStart: number }> {
  if (source.size < 10) throw damaged(source, `it has only ${source.size} bytes`);
  const first = await source.read(0, 10);
  if (String.fromCharCode(...first) === "version ht") {
    throw new InputError(`${source.name} is a Git LFS pointer, not the weights. Run "git lfs pull" in its folder.`);
  }
  const length = Number(new DataView(first.buffer, first.byteOffset).getBigUint64(0, true));
  if (first[8] !== "{".charCodeAt(0)) throw damaged(source, "it does not start with a JSON header");
  if (length > MAX_HEADER_BYTES) throw damaged(source, `its header is over the limit of ${MAX_HEADER_BYTES} bytes`);
  if (8 + length > source.size) throw damaged(source, "it ends inside its header");

  const bytes = await source.read(8, length);
  let text: string;
  try {
    text = new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw damaged(source, "its header is not UTF-8");
  }
  return { header: parseJson(`${source.name}, header`, text) as Record<string, unknown>, dataStart: 8 + length };
}

function parseEntry(source: ByteSource, name: string, value: unknown): Entry {
  const { dtype, shape, data_offsets: offsets } = isJsonObject(value) ? value : ({} as Record<string, unknown>);
  if (typeof dtype !== "string" || !isSizes(shape) || !isSizes(offsets) || offsets.length !== 2) {
    throw damaged(source, `"${name}" lacks a valid dtype, shape or data_offsets`);
  }
  if (bitsOf(dtype) === 0) throw damaged(source, `"${name}" has the unknown dtype ${dtype}`);
  const [begin, end] = offsets;
  const needed = (elementsOf(shape) * bitsOf(dtype)) / 8;
  if (!Number.isSafeInteger(needed) || end - begin !== needed) {
    throw damaged(source, `"${name}" is ${dtype} [${shape}], which takes ${needed} bytes, but has ${end - begin}`);
  }
  return { dtype, shape, begin, end };
}

function quantizedEntry(source: ByteSource, name: string, entry: Entry, sizes: string): Entry {
  const shape = sizes.split(",").map(Number);
  const blocks = Math.ceil(elementsOf(shape) / SCALED_BLOCK);
  const bits = ([4, 8] as const).find((each) => `${entry.shape}` === `${blocks},${wordsInBlock(each)}`);
  if (!bits || !isSizes(shape)) throw damaged(source, `"${name}" lacks a valid shape`);
  return { ...entry, dtype: `int${bits}`, shape, bits };
}

/** The ranges must tile the data exactly. This is also what catches a download that was cut short. */
function checkCoverage(source: ByteSource, entries: Map<string, Entry>, dataBytes: number): void {
  let covered = 0;
  for (const [name, { begin, end }] of [...entries].sort(([, a], [, b]) => a.begin - b.begin || a.end - b.end)) {
    if (begin !== covered) throw damaged(source, `"${name}" ${begin < covered ? "overlaps another" : "follows a gap"}`);
    covered = end;
  }
  if (covered !== dataBytes) throw damaged(source, `its tensors take ${covered} bytes but it holds ${dataBytes}`);
}

function damaged(source: ByteSource, reason: string): InputError {
  return new InputError(`${source.name} is not a valid safetensors file: ${reason}. Download or export it again.`);
}

function isSizes(value: unknown): value is number[] {
  return Array.isArray(value) && value.every((size) => Number.isSafeInteger(size) && size >= 0);
}

function elementsOf(shape: readonly number[]): number {
  return shape.reduce((product, size) => product * size, 1);
}

/** Zero for an unknown type. */
function bitsOf(dtype: string): number {
  return Number(Object.entries(DTYPES_BY_BITS).find(([, dtypes]) => dtypes.includes(dtype))?.[0] ?? 0);
}
