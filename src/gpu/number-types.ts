// The types in which a tensor can be stored, and the WGSL that reads and writes each. A kernel calls `read_x(i)` and
// gets f32, whatever type `x` has. So no type needs an optional WebGPU feature, and all arithmetic is in f32.
//
//   f32         one number per 32-bit word
//   bf16, f16   two per word
//   fp8         blocks of 32 numbers: an f32 scale, then four E4M3 numbers per word
//   int8, int4  blocks of 32 numbers: a bf16 minimum and scale, then four or eight integer codes per word

import { bf16ToF32, e4m3ToF32, f16ToF32, f32ToBf16, f32ToE4m3, f32ToF16, SCALED_BLOCK } from "../io/floats.ts";
import { type CodeBits, dequantize, quantize, wordsInBlock } from "../io/quantize.ts";
import type { HostArray } from "./storage.ts";

export type NumberType = "f32" | "f16" | "bf16" | "fp8" | QuantizedType;

/** Quantized types, for frozen weights (QLoRA). Only the host writes them. */
export const QUANTIZED_TYPES = ["int8", "int4"] as const;
export type QuantizedType = (typeof QUANTIZED_TYPES)[number];

interface Codec {
  /** The smallest unit of storage: this many numbers take this many words. */
  readonly block: readonly [numbers: number, words: number];
  encode(values: Float32Array): Uint32Array;
  decode(words: Uint32Array): Float32Array;
  /** The WGSL element type, for a tensor that the kernel reads as vec4f or as f32. */
  element(isVec4: boolean): string;
  /** The body of `read_<tensor>(i)`. */
  read(tensor: string, isVec4: boolean): string;
  /** For 16-bit types: unpacks a word into a vec2f. */
  readonly pair?: (word: string) => string;
  /** For 16-bit types: WGSL that rounds the `bits` of four f32 into four 16-bit `halves`. */
  readonly round?: string;
}

const bf16Pair = (word: string): string => `bitcast<vec2f>(vec2u(${word} << 16, ${word} & 0xffff0000u))`;

function sixteenBits(
  unpack: (word: string) => string,
  [toHalves, fromHalves]: [(values: Float32Array) => Uint16Array, (halves: Uint16Array) => Float32Array],
  round: string,
): Codec {
  return {
    block: [2, 1],
    encode: (values) => new Uint32Array(toHalves(values).buffer),
    decode: (words) => fromHalves(new Uint16Array(words.buffer, words.byteOffset, 2 * words.length)),
    element: (isVec4) => (isVec4 ? "vec2u" : "u32"),
    read: (tensor, isVec4) =>
      isVec4
        ? `let words = ${tensor}[i];\nreturn vec4f(${unpack("words.x")}, ${unpack("words.y")});`
        : `let word = ${tensor}[i / 2];\nlet pair = ${unpack("word")};\nreturn select(pair.x, pair.y, i % 2 == 1);`,
    pair: unpack,
    round,
  };
}

/** A block-scaled type. `unpack` is WGSL that turns four `codes` and their block's `header` into four `values`. */
function blockScaled(bits: CodeBits, encode: Codec["encode"], decode: Codec["decode"], unpack: string): Codec {
  const [words, perWord] = [wordsInBlock(bits), 32 / bits];
  return {
    block: [SCALED_BLOCK, words],
    encode,
    decode,
    element: () => "u32",
    read: (tensor, isVec4) => `let first = ${isVec4 ? "4 * i" : "i"};
      let start = first / ${SCALED_BLOCK} * ${words};
      let header = ${tensor}[start];
      let word = ${tensor}[start + 1 + first % ${SCALED_BLOCK} / ${perWord}] >> (first % ${perWord} * ${bits});
      let codes = (vec4u(word) >> (vec4u(0, 1, 2, 3) * ${bits})) & vec4u(${2 ** bits - 1});
      ${unpack}
      return values${isVec4 ? "" : ".x"};`,
  };
}

function integers(bits: CodeBits): Codec {
  return blockScaled(
    bits,
    (values) => quantize(values, bits),
    (words) => dequantize(words, bits),
    `let minAndScale = ${bf16Pair("header")};
      let values = minAndScale.x + minAndScale.y * vec4f(codes);`,
  );
}

const CODECS = {
  // A bf16 is the top half of an f32. Adding just under half a step, and one more if odd, rounds ties to even.
  bf16: sixteenBits(
    bf16Pair,
    [f32ToBf16, bf16ToF32],
    `let rounded = (bits + 0x7fff + ((bits >> vec4u(16)) & vec4u(1))) >> vec4u(16);
    let halves = select(rounded, vec4u(0x7fc0), (bits << vec4u(1)) > vec4u(0xff000000u));`,
  ),

  // WGSL lets `pack2x16float` round either way, and give anything past 65,504. Loss scaling needs an infinity there.
  f16: sixteenBits(
    (word) => `unpack2x16float(${word})`,
    [f32ToF16, f16ToF32],
    `let magnitude = bits & vec4u(0x7fffffff);
    let normal = (magnitude - (112 << 23) + 0xfff + ((magnitude >> vec4u(13)) & vec4u(1))) >> vec4u(13);
    let subnormal = vec4u(round(bitcast<vec4f>(min(magnitude, vec4u(113 << 23))) * 0x1p24));
    let finite = select(min(normal, vec4u(0x7c00)), subnormal, magnitude < vec4u(113 << 23));
    let halves = select(finite, vec4u(0x7e00), magnitude > vec4u(0x7f800000)) | ((bits >> vec4u(16)) & vec4u(0x8000));`,
  ),

  fp8: blockScaled(
    8,
    f32ToE4m3,
    e4m3ToF32,
    `let code = codes & vec4u(0x7f);
      let magnitude = select(bitcast<vec4f>((code << vec4u(20)) + (120 << 23)), vec4f(code) / 512, code < vec4u(8));
      let values = select(magnitude, -magnitude, codes > vec4u(0x7f)) * bitcast<f32>(header);`,
  ),

  int8: integers(8),
  int4: integers(4),
} satisfies Record<Exclude<NumberType, "f32">, Codec>;

const codecOf = (type: NumberType | "u32"): Codec | undefined =>
  type === "f32" || type === "u32" ? undefined : CODECS[type];

/** The number of 32-bit words that this many elements take. */
export function wordsFor(elements: number, type: NumberType | "u32"): number {
  const [numbers, words] = codecOf(type)?.block ?? [1, 1];
  return Math.ceil(elements / numbers) * words;
}

/** The number of elements in a block. A tensor can be split only between blocks. */
export function blockOf(type: NumberType | "u32"): number {
  return codecOf(type)?.block[0] ?? 1;
}

/** Words are encoded already. */
export function encode(values: Float32Array | Uint32Array, type: NumberType | "u32"): HostArray {
  return values instanceof Uint32Array ? values : (codecOf(type)?.encode(values) ?? values);
}

/** The result includes the padding of the last block. */
export function decode(words: Uint32Array, type: NumberType): Float32Array {
  return codecOf(type)?.decode(words) ?? new Float32Array(words.buffer, words.byteOffset, words.length);
}

/** How to declare a tensor that the kernel sees as an array of `seenAs`. */
export function elementOf(type: NumberType, seenAs: string): string {
  return codecOf(type)?.element(seenAs === "vec4f") ?? seenAs;
}

/** Defines `read_<tensor>(i)`, where `seenAs` is "f32" or "vec4f". */
export function reader(tensor: string, type: NumberType, seenAs: string): string {
  return `fn read_${tensor}(i: u32) -> ${seenAs} {
    ${codecOf(type)?.read(tensor, seenAs === "vec4f") ?? `return ${tensor}[i];`}
  }`;
}

/**
 * For tensor cores, which need no detour through f32. `stored_<tensor>(i)` gives four numbers as they are stored, which
 * for 16-bit types is their bits. `toF32_<tensor>` and `toF16_<tensor>` convert them.
 */
export function storedReader(tensor: string, type: NumberType): string {
  const pair = codecOf(type)?.pair;
  return `alias Stored_${tensor} = ${pair ? "vec2u" : "vec4f"};

  fn stored_${tensor}(i: u32) -> Stored_${tensor} {
    return ${pair ? `${tensor}[i]` : `read_${tensor}(i)`};
  }

  fn toF32_${tensor}(stored: Stored_${tensor}) -> vec4f {
    return ${pair ? `vec4f(${pair("stored.x")}, ${pair("stored.y")})` : "stored"};
  }

  fn toF16_${tensor}(stored: Stored_${tensor}) -> vec4h {
    return ${type === "f16" ? "bitcast<vec4h>(stored)" : `vec4h(toF32_${tensor}(stored))`};
  }`;
}

/** Defines `write_<tensor>(i, value)`. Threads must not share a word, so 16-bit types are written as "vec4f". */
export function writer(tensor: string, type: NumberType, seenAs: string): string {
  const round = codecOf(type)?.round;
  const packed = `let bits = bitcast<vec4u>(value);\n${round}\n${tensor}[i] = halves.xz | (halves.yw << vec2u(16));`;
  return `fn write_${tensor}(i: u32, value: ${seenAs}) {
    ${round ? packed : `${tensor}[i] = value;`}
  }`;
}
