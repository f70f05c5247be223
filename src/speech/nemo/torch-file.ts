// A state dict as torch.save writes it: a zip with a pickle, NAME/data.pkl, that lists the tensors, and a file
// NAME/data/KEY for each storage. A tensor is a view of a storage, with an offset and a stride for each axis.

import { InputError } from "../../errors.ts";
import { bf16ToF32, f16ToF32 } from "../../io/floats.ts";
import type { SafetensorsFile } from "../../io/safetensors.ts";
import { type ByteSource, checkRange } from "../../io/store.ts";
import { asWords } from "../../io/words.ts";
import { openZip, type ZipEntry } from "../../io/zip.ts";
import { MAX_PICKLE_BYTES, MAX_TENSORS } from "../../limits.ts";
import { type Callable, readPickle } from "./pickle.ts";

interface StorageType {
  /** As safetensors names it. */
  readonly dtype: string;
  readonly bytes: number;
  widen?(bytes: Uint8Array): Float32Array;
}

const STORAGE_TYPES = new Map<string, StorageType>([
  ["torch.FloatStorage", { dtype: "F32", bytes: 4, widen: (bytes) => asWords(Float32Array, bytes) }],
  ["torch.HalfStorage", { dtype: "F16", bytes: 2, widen: (bytes) => f16ToF32(asWords(Uint16Array, bytes)) }],
  ["torch.BFloat16Storage", { dtype: "BF16", bytes: 2, widen: (bytes) => bf16ToF32(asWords(Uint16Array, bytes)) }],
  ["torch.DoubleStorage", { dtype: "F64", bytes: 8 }],
  ["torch.LongStorage", { dtype: "I64", bytes: 8 }],
  ["torch.IntStorage", { dtype: "I32", bytes: 4 }],
  ["torch.BoolStorage", { dtype: "BOOL", bytes: 1 }],
]);
const MOST_AXES = 8;

class Storage {
  private verified?: Promise<void>;

  constructor(
    readonly type: StorageType,
    private readonly entry: ZipEntry,
    private readonly data: ByteSource,
  ) {}

  get length(): number {
    return Math.floor(this.data.size / this.type.bytes);
  }

  /** A range cannot be checked alone, so the first read also runs the whole storage past its CRC. */
  async read(start: number, count: number): Promise<Uint8Array> {
    this.verified ??= (async () => {
      for await (const _ of this.entry.chunks());
    })();
    await this.verified;
    return this.data.read(start * this.type.bytes, count * this.type.bytes);
  }
}

class View {
  readonly size: number;
  /** The elements from its first to its last, in the storage. */
  readonly span: number;

  constructor(
    readonly storage: Storage,
    readonly offset: number,
    readonly shape: number[],
    readonly strides: number[],
  ) {
    this.size = shape.reduce((product, length) => product * length, 1);
    this.span = this.size && shape.reduce((sum, length, axis) => sum + (length - 1) * strides[axis], 1);
  }

  /** Where the element that is `index`th in row-major order lies, counted from the offset. */
  place(index: number): number {
    let [place, rest] = [0, index];
    for (let axis = this.shape.length - 1; axis >= 0; axis--) {
      place += (rest % this.shape[axis]) * this.strides[axis];
      rest = Math.floor(rest / this.shape[axis]);
    }
    return place;
  }

  get isRowMajor(): boolean {
    const dense = rowMajorStrides(this.shape);
    return this.shape.every((length, axis) => length === 1 || this.strides[axis] === dense[axis]);
  }
}

export function rowMajorStrides(shape: readonly number[]): number[] {
  return shape.map((_, axis) => shape.slice(axis + 1).reduce((product, length) => product * length, 1));
}

export async function openTorchFile(source: ByteSource): Promise<SafetensorsFile> {
  const views = await readViews(source);
  return {
    name: source.name,
    metadata: {},
    tensors: new Map([...views].map(([name, { storage, shape }]) => [name, { dtype: storage.type.dtype, shape }])),
    async readFloats(name, start = 0, count) {
      const view = views.get(name);
      if (!view) throw new InputError(`${source.name} has no tensor "${name}".`);
      const { storage, offset, size, span } = view;
      const { dtype, widen } = storage.type;
      if (!widen) {
        throw new InputError(`${source.name}: "${name}" is ${dtype}. Only F32, F16 and BF16 tensors can be read.`);
      }
      count ??= size - start;
      checkRange(`${source.name}, "${name}"`, start, count, size);
      if (view.isRowMajor) return widen(await storage.read(offset + start, count));
      const spanned = widen(await storage.read(offset, span));
      return new Float32Array(count).map((_, index) => spanned[view.place(start + index)]);
    },
  };
}

async function readViews(source: ByteSource): Promise<Map<string, View>> {
  const fail = (reason: string): never => {
    throw new InputError(`${source.name} is not a valid file of weights: ${reason}. Download or save it again.`);
  };
  const [first] = await source.read(0, Math.min(1, source.size));
  if (first === 0x80) fail("it has the format of PyTorch before 1.6");
  // The one folder may have any name.
  const entries = new Map(
    (await openZip(source)).map((entry) => [entry.name.slice(entry.name.indexOf("/") + 1), entry]),
  );
  const pickle = entries.get("data.pkl") ?? fail("it has no data.pkl");
  const whole = async (entry: ZipEntry): Promise<Uint8Array> => {
    if (entry.size > MAX_PICKLE_BYTES) fail(`${entry.name} is over the limit of ${MAX_PICKLE_BYTES} bytes`);
    const bytes = new Uint8Array(entry.size);
    let at = 0;
    for await (const chunk of entry.chunks()) {
      bytes.set(chunk, at);
      at += chunk.length;
    }
    return bytes;
  };
  const order = entries.get("byteorder");
  if (order && new TextDecoder().decode(await whole(order)) !== "little") fail("its numbers are not little-endian");

  const storages = new Map<ZipEntry, Storage>();
  function persistent(id: unknown): Storage {
    const [kind, named, key] = Array.isArray(id) ? id : [];
    const type = [...STORAGE_TYPES.values()].find((type) => type === named);
    const entry = typeof key === "string" && key.length < 100 ? entries.get(`data/${key}`) : undefined;
    if (kind !== "storage" || !type || !entry) return fail("a tensor's data is missing");
    const storage = storages.get(entry) ?? new Storage(type, entry, entry.stored ?? fail("its data is compressed"));
    storages.set(entry, storage);
    return storage.type === type ? storage : fail(`${entry.name} has two types`);
  }
  const rebuildTensor: Callable = (storage, offset, shape, strides) => {
    const valid = storage instanceof Storage && isSize(offset) && isAxes(shape) && isAxes(strides);
    if (!valid || shape.length !== strides.length) return fail("a tensor lacks a valid shape");
    const view = new View(storage, offset, [...shape], [...strides]);
    // With a stride of 0, a few bytes could stand for a tensor of any size.
    const fits = offset + view.span <= storage.length && view.size <= storage.length;
    return fits ? view : fail(`a tensor of [${shape}] is larger than its data`);
  };
  const globals = new Map<string, unknown>([
    ...STORAGE_TYPES,
    ["collections.OrderedDict", () => new Map()],
    ["torch._utils._rebuild_tensor_v2", rebuildTensor],
    ["torch._utils._rebuild_parameter", (tensor: unknown) => tensor],
  ]);

  const state = readPickle(source.name, await whole(pickle), { globals, persistent });
  if (
    !(state instanceof Map) ||
    ![...state].every(([name, view]) => typeof name === "string" && view instanceof View)
  ) {
    return fail("it holds something other than named tensors");
  }
  return state.size > MAX_TENSORS ? fail(`it is over the limit of ${MAX_TENSORS} tensors`) : state;
}

function isSize(value: unknown): value is number {
  return Number.isSafeInteger(value) && (value as number) >= 0;
}

function isAxes(value: unknown): value is number[] {
  return Array.isArray(value) && value.length <= MOST_AXES && value.every(isSize);
}
