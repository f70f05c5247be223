// Writes a state dict that torch.load reads, even with weights_only=True. torch-file.ts describes the format.

import { sizeOf } from "../../autograd/graph.ts";
import { f32ToBf16, f32ToF16 } from "../../io/floats.ts";
import type { FloatDtype } from "../../io/safetensors.ts";
import { type ByteSource, bytesSource } from "../../io/store.ts";
import { asBytes } from "../../io/words.ts";
import { writeZip, zipSize } from "../../io/zip.ts";
import { OP } from "./pickle.ts";
import { rowMajorStrides } from "./torch-file.ts";

export interface TorchTensor {
  readonly name: string;
  readonly shape: readonly number[];
  readonly dtype: FloatDtype;
  /** `count` values from `start`, in row-major order. */
  read(start: number, count: number): Promise<Float32Array>;
}

const STORAGES = { F32: "FloatStorage", F16: "HalfStorage", BF16: "BFloat16Storage" };
const encode = (text: string): Uint8Array => new TextEncoder().encode(text);

export function writeTorchFile(tensors: readonly TorchTensor[]): { size: number; chunks: AsyncIterable<Uint8Array> } {
  const small = { "data.pkl": pickleOf(tensors), byteorder: encode("little"), version: encode("3\n") };
  const files = new Map<string, ByteSource>([
    ...Object.entries(small).map(([name, bytes]) => [`archive/${name}`, bytesSource(name, bytes)] as const),
    ...tensors.map((tensor, key) => [`archive/data/${key}`, storageOf(tensor)] as const),
  ]);
  // With a fixed date, the same weights give the same bytes.
  return { size: zipSize(files), chunks: writeZip(files, new Date(2000, 0)) };
}

export function bytesOf({ shape, dtype }: TorchTensor): number {
  return sizeOf(shape) * (dtype === "F32" ? 4 : 2);
}

function storageOf(tensor: TorchTensor): ByteSource {
  const { name, dtype } = tensor;
  const width = dtype === "F32" ? 4 : 2;
  return {
    name,
    size: bytesOf(tensor),
    async read(offset, length) {
      const values = await tensor.read(offset / width, length / width);
      return asBytes(dtype === "F32" ? values : dtype === "F16" ? f32ToF16(values, `"${name}"`) : f32ToBf16(values));
    },
  };
}

function pickleOf(tensors: readonly TorchTensor[]): Uint8Array {
  const word = (value: number): Uint8Array => asBytes(Uint32Array.of(value));
  const integer = (value: number): number[] => [OP.BININT, ...word(value)];
  const text = (value: string): number[] => [OP.BINUNICODE, ...word(encode(value).length), ...encode(value)];
  const global = (module: string, name: string): number[] => [OP.GLOBAL, ...encode(`${module}\n${name}\n`)];
  const tuple = (...items: number[][]): number[] => [OP.MARK, ...items.flat(), OP.TUPLE];
  const call = (callable: number[], ...args: number[][]): number[] => [...callable, ...tuple(...args), OP.REDUCE];
  const emptyDict = call(global("collections", "OrderedDict"));

  const items = tensors.flatMap(({ name, shape, dtype }, key) => {
    const id = tuple(
      text("storage"),
      global("torch", STORAGES[dtype]),
      text(`${key}`),
      text("cpu"),
      integer(sizeOf(shape)),
    );
    const view = [integer(0), tuple(...shape.map(integer)), tuple(...rowMajorStrides(shape).map(integer))];
    // The last two are requires_grad and the backward hooks.
    const args = [[...id, OP.BINPERSID], ...view, [OP.NEWFALSE], emptyDict];
    return [...text(name), ...call(global("torch._utils", "_rebuild_tensor_v2"), ...args)];
  });
  return Uint8Array.from([OP.PROTO, 2, ...emptyDict, OP.MARK, ...items, OP.SETITEMS, OP.STOP]);
}
