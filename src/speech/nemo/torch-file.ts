// A state dict as torch.save writes it: a zip with a pickle, NAME/data.pkl, that lists the tensors, and a file
// NAME/data/KEY for each storage. A tensor is a view of a storage, with an offset and a stride for each axis.

import { sizeOf } from "../../autograd/graph.ts";
import { InputError } from "../../errors.ts";
import { bf16ToF32, f16ToF32 } from "../../io/floats.ts";
import type { SafetensorsFile } from "../../io/safetensors.ts";
import { type ByteSource, checkRange } from "../../io/store.ts";
import { asWords } from "../../io/words.ts";
import { openZip, type ZipEntry } from "../../io/zip.ts";
import { readPickle } from "./pickle.ts";

interface StorageType {
  /** As safetensors names it. */
  readonly dtype: string;
  readonly bytes: number;
  toF32?(bytes: Uint8Array): Float32Array;
}

const STORAGE_TYPES = new Map<string, StorageType>([
  ["torch.FloatStorage", { dtype: "F32", bytes: 4, toF32: (bytes) => asWords(Float32Array, bytes) }],
  ["torch.HalfStorage", { dtype: "F16", bytes: 2, toF32: (bytes) => f16ToF32(asWords(Uint16Array, bytes)) }],
  ["torch.BFloat16Storage", { dtype: "BF16", bytes: 2, toF32: (bytes) => bf16ToF32(asWords(Uint16Array, bytes)) }],
  ["torch.DoubleStorage", { dtype: "F64", bytes: 8 }],
  ["torch.LongStorage", { dtype: "I64", bytes: 8 }],
  ["torch.IntStorage", { dtype: "I32", bytes: 4 }],
  ["torch.BoolStorage", { dtype: "BOOL", bytes: 1 }],
]);

interface Storage extends StorageType {
  /** `start` and `count` are in elements. */
  read(start: number, count: number): Promise<Uint8Array>;
}

interface TensorView {
  readonly storage: Storage;
  readonly offset: number;
  readonly shape: number[];
  readonly strides: number[];
}

export function rowMajorStrides(shape: readonly number[]): number[] {
  return shape.map((_, axis) => sizeOf(shape.slice(axis + 1)));
}

export async function openTorchFile(source: ByteSource): Promise<SafetensorsFile> {
  const views = await readStateDict(source);
  return {
    name: source.name,
    metadata: {},
    tensors: new Map([...views].map(([name, { storage, shape }]) => [name, { dtype: storage.dtype, shape }])),
    async readFloats(name, start = 0, count) {
      const view = views.get(name);
      if (!view) throw new InputError(`${source.name} has no tensor "${name}".`);
      const { storage, offset, shape, strides } = view;
      const { dtype, toF32 } = storage;
      if (!toF32) {
        throw new InputError(`${source.name}: "${name}" is ${dtype}. Only F32, F16 and BF16 tensors can be read.`);
      }
      count ??= sizeOf(shape) - start;
      checkRange(`${source.name}, "${name}"`, start, count, sizeOf(shape));
      const dense = rowMajorStrides(shape);
      const isContiguous = shape.every((length, axis) => length === 1 || strides[axis] === dense[axis]);
      if (isContiguous) return toF32(await storage.read(offset + start, count));

      // A strided view, such as a transpose: read the span that it covers, and gather its elements in row-major order.
      const position = (index: number): number =>
        shape.reduce((sum, length, axis) => sum + (Math.floor(index / dense[axis]) % length) * strides[axis], 0);
      const span = toF32(await storage.read(offset, position(sizeOf(shape) - 1) + 1));
      return new Float32Array(count).map((_, index) => span[position(start + index)]);
    },
  };
}

async function readStateDict(source: ByteSource): Promise<Map<string, TensorView>> {
  function fail(reason: string): never {
    throw new InputError(`${source.name} is not a valid file of weights: ${reason}. Download or save it again.`);
  }
  const [first] = await source.read(0, Math.min(1, source.size));
  if (first === 0x80) fail("it has the format of PyTorch before 1.6");
  // The zip's one folder may have any name.
  const entries = new Map((await openZip(source)).map((entry) => [entry.name.replace(/^.*?\//, ""), entry]));
  const pickle = entries.get("data.pkl") ?? fail("it has no data.pkl");
  const order = entries.get("byteorder");
  if (order && new TextDecoder().decode(await readWhole(order)) !== "little") fail("its numbers are not little-endian");

  function persistentLoad(id: unknown): Storage {
    const [, type, key] = id as ["storage", StorageType, string];
    const entry = entries.get(`data/${key}`) ?? fail("a tensor's data is missing");
    const data = entry.stored ?? fail("its data is compressed");
    let verified: Promise<void> | undefined;
    async function read(start: number, count: number): Promise<Uint8Array> {
      // A range has no checksum of its own, so the first read verifies the whole storage's CRC.
      verified ??= verify(entry);
      await verified;
      return data.read(start * type.bytes, count * type.bytes);
    }
    return { ...type, read };
  }
  const rebuildTensor = (...[storage, offset, shape, strides]: unknown[]) => ({ storage, offset, shape, strides });
  const globals = new Map<string, unknown>([
    ...STORAGE_TYPES,
    ["collections.OrderedDict", () => new Map()],
    ["torch._utils._rebuild_tensor_v2", rebuildTensor],
    ["torch._utils._rebuild_parameter", (tensor: unknown) => tensor],
  ]);

  const state = readPickle(source.name, await readWhole(pickle), { globals, persistentLoad });
  const isStateDict = state instanceof Map && [...state.values()].every((value) => value?.storage);
  return isStateDict ? state : fail("it holds something other than named tensors");
}

async function verify(entry: ZipEntry): Promise<void> {
  for await (const _ of entry.chunks());
}

async function readWhole(entry: ZipEntry): Promise<Uint8Array> {
  const parts: BlobPart[] = [];
  for await (const chunk of entry.chunks()) parts.push(new Uint8Array(chunk));
  return new Uint8Array(await new Blob(parts).arrayBuffer());
}
