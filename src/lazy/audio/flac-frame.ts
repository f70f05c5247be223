// One FLAC frame, which has a subframe per channel. A subframe uses linear prediction: it predicts each sample from
// those before it, and stores the residual in a Rice code (a quotient in unary, then a remainder in binary). Samples
// are held as doubles, in which even a 33-bit side channel's predictions are exact.

export interface Stream {
  /** The most samples in a frame. */
  readonly blockSize: number;
  readonly sampleRate: number;
  readonly channels: number;
  readonly bits: number;
}

export interface FrameHeader {
  /** The number of its first sample. */
  readonly first: number;
  readonly count: number;
  /** The channel assignment. Below 8, the channels are independent. */
  readonly layout: number;
  readonly start: number;
  readonly body: number;
}

export interface Frame {
  /** The mean of the channels, where full scale is 1. */
  readonly mean: Float64Array;
  readonly end: number;
}

/** Stereo may be stored as the side (left - right) with the left, the right, or in layout 10 the mid. */
const [LEFT_SIDE, SIDE_RIGHT] = [8, 9];
const SAMPLE_BITS = [0, 8, 12, -1, 16, 20, 24, 32];
const FIXED_PREDICTORS = [[], [1], [2, -1], [3, -3, 1], [4, -6, 4, -1]];

const crc8 = checksum(8, 0x07);
const crc16 = checksum(16, 0x8005);

/** A table-driven CRC. Bytes that end with their own CRC give 0. */
function checksum(width: number, polynomial: number): (bytes: Uint8Array, start: number, end: number) => number {
  const mask = 2 ** width - 1;
  const table = Uint16Array.from({ length: 256 }, (_, byte) => {
    let crc = byte << (width - 8);
    for (let bit = 0; bit < 8; bit++) crc = ((crc << 1) ^ (crc >> (width - 1) ? polynomial : 0)) & mask;
    return crc;
  });
  return (bytes, start, end) => {
    let crc = 0;
    for (let i = start; i < end; i++) crc = ((crc << 8) & mask) ^ table[(crc >> (width - 8)) ^ bytes[i]];
    return crc;
  };
}

/** Reads the most significant bit first. Past the end it reads zeros, and `isPast` is true. */
class BitReader {
  position: number;

  constructor(
    private readonly bytes: Uint8Array,
    offset: number,
  ) {
    this.position = 8 * offset;
  }

  get isPast(): boolean {
    return this.position > 8 * this.bytes.length;
  }

  /** The next 25 bits or more, at the top of a word. */
  private peek(): number {
    const { bytes, position } = this;
    const at = position >> 3;
    return ((bytes[at] << 24) | (bytes[at + 1] << 16) | (bytes[at + 2] << 8) | bytes[at + 3]) << (position & 7);
  }

  unsigned(count: number): number {
    if (count > 24) return this.unsigned(count - 16) * 65536 + this.unsigned(16);
    const value = count === 0 ? 0 : this.peek() >>> (32 - count);
    this.position += count;
    return value;
  }

  signed(count: number): number {
    const value = this.unsigned(count);
    return value >= 2 ** (count - 1) ? value - 2 ** count : value;
  }

  /** Counts the zeros before a one. */
  unary(): number {
    let zeros = 0;
    let word = this.peek();
    for (; word === 0 && !this.isPast; word = this.peek()) {
      zeros += 24;
      this.position += 24;
    }
    this.position += Math.clz32(word) + 1;
    return zeros + Math.clz32(word);
  }
}

/** Undefined, unless a header that fits the stream starts there. */
export function readFrameHeader(bytes: Uint8Array, start: number, stream: Stream): FrameHeader | undefined {
  const bits = new BitReader(bytes, start);
  if (bits.unsigned(15) !== 0x7ffc) return undefined;
  const [countsSamples, size, rate, layout, depth] = [1, 4, 4, 4, 3, 1].map((count) => bits.unsigned(count));
  if (size === 0 || rate === 15 || layout > 10 || (layout < 8 ? layout + 1 : 2) !== stream.channels) return undefined;
  if (depth !== 0 && SAMPLE_BITS[depth] !== stream.bits) return undefined;

  // The number of the frame, or of its first sample, is encoded like a UTF-8 code point.
  const lead = bits.unsigned(8);
  const ones = Math.clz32(~(lead << 24));
  let number = lead & (0x7f >> ones);
  for (let i = 1; i < ones; i++) number = number * 64 + (bits.unsigned(8) & 63);

  let count = size === 1 ? 192 : size < 6 ? 144 << size : 1 << size;
  if (size === 6 || size === 7) count = bits.unsigned(8 * (size - 5)) + 1;
  if (rate >= 12) bits.unsigned(rate === 12 ? 8 : 16);
  bits.unsigned(8);
  const body = bits.position / 8;
  if (bits.isPast || crc8(bytes, start, body) !== 0) return undefined;
  return { first: countsSamples ? number : number * stream.blockSize, count, layout, start, body };
}

/** Undefined if the frame is damaged, or reaches past the bytes. */
export function decodeFrame(bytes: Uint8Array, header: FrameHeader, stream: Stream): Frame | undefined {
  const { count, layout } = header;
  const bits = new BitReader(bytes, header.body);
  const [mean, samples] = [new Float64Array(count), new Float64Array(count)];
  const scale = 2 ** (1 - stream.bits) / stream.channels;
  for (let channel = 0; channel < stream.channels; channel++) {
    const isSide = layout >= 8 && channel === (layout === SIDE_RIGHT ? 0 : 1);
    if (!readSubframe(bits, samples, stream.bits + (isSide ? 1 : 0))) return undefined;
    // With side = left - right, left + right is 2 left - side, or 2 right + side, or 2 mid + the side's last bit.
    let weight = layout < 8 ? 1 : 2;
    if (isSide) weight = layout === LEFT_SIDE ? -1 : 1;
    if (isSide && layout > SIDE_RIGHT) for (let i = 0; i < count; i++) samples[i] &= 1;
    for (let i = 0; i < count; i++) mean[i] += weight * scale * samples[i];
  }
  const end = Math.ceil(bits.position / 8) + 2;
  return end <= bytes.length && crc16(bytes, header.start, end) === 0 ? { mean, end } : undefined;
}

/** Returns whether the subframe is valid. Its type is constant (0), verbatim (1), a fixed predictor or LPC. */
function readSubframe(bits: BitReader, samples: Float64Array, fullDepth: number): boolean {
  const kind = bits.unsigned(7);
  // Low bits that are zero throughout are left out.
  const wasted = bits.unsigned(1) ? bits.unary() + 1 : 0;
  const depth = fullDepth - wasted;
  if (depth < 1) return false;

  if (kind === 0) samples.fill(bits.signed(depth));
  else if (kind === 1) for (let i = 0; i < samples.length; i++) samples[i] = bits.signed(depth);
  else {
    const isFixed = kind >= 8 && kind <= 12;
    const order = isFixed ? kind - 8 : kind - 31;
    if (order > samples.length || !(isFixed || (order >= 1 && order <= 32))) return false;
    for (let i = 0; i < order; i++) samples[i] = bits.signed(depth);
    const [precision, shift] = isFixed ? [0, 0] : [bits.unsigned(4) + 1, bits.signed(5)];
    const weights = Float64Array.from({ length: order }, (_, i) =>
      isFixed ? FIXED_PREDICTORS[order][i] : bits.signed(precision),
    );
    if (precision > 15 || shift < 0 || !readResiduals(bits, samples, order)) return false;
    predict(samples, weights, 2 ** -shift);
  }
  if (wasted > 0) for (let i = 0; i < samples.length; i++) samples[i] *= 2 ** wasted;
  return !bits.isPast;
}

/** The residuals come in equal partitions, each with its own Rice parameter: the width of the remainder. */
function readResiduals(bits: BitReader, samples: Float64Array, order: number): boolean {
  const method = bits.unsigned(2);
  const part = samples.length / 2 ** bits.unsigned(4);
  if (method > 1 || !Number.isInteger(part) || part < order) return false;
  for (let i = order, end = part; end <= samples.length && !bits.isPast; end += part) {
    const width = bits.unsigned(4 + method);
    if (width === (16 << method) - 1) {
      const plain = bits.unsigned(5);
      for (; i < end; i++) samples[i] = bits.signed(plain);
    }
    for (; i < end; i++) {
      // Zigzag encoding: the lowest bit is the sign.
      const folded = (bits.unary() << width) | bits.unsigned(width);
      samples[i] = (folded >>> 1) ^ -(folded & 1);
    }
  }
  return true;
}

/** Turns residuals into samples, in place. */
function predict(samples: Float64Array, weights: Float64Array, scale: number): void {
  for (let i = weights.length; i < samples.length; i++) {
    let sum = 0;
    for (let k = 0; k < weights.length; k++) sum += weights[k] * samples[i - 1 - k];
    samples[i] += Math.floor(sum * scale);
  }
}
