// The wire format of protocol buffers, without a schema. A message is a row of fields. Each starts with a key that
// holds its number and its wire type, which says how long the content is.

const WIRE = { varint: 0, bits64: 1, sized: 2, bits32: 5 };
const LONGEST_VARINT = 10;

const encoder = new TextEncoder();

export function integer(field: number, value: number): number[] {
  return [...varint(8 * field + WIRE.varint), ...varint(value)];
}

export function float32(field: number, value: number): number[] {
  return [...varint(8 * field + WIRE.bits32), ...new Uint8Array(Float32Array.of(value).buffer)];
}

export function float64(field: number, value: number): number[] {
  return [...varint(8 * field + WIRE.bits64), ...new Uint8Array(Float64Array.of(value).buffer)];
}

/** A text, bytes, or a message inside this one. */
export function sized(field: number, content: string | number[] | Uint8Array): number[] {
  const bytes = typeof content === "string" ? encoder.encode(content) : content;
  return [...varint(8 * field + WIRE.sized), ...varint(bytes.length), ...bytes];
}

/** Seven bits a byte, lowest first. The top bit says that more follow. */
function varint(value: number): number[] {
  return value < 128 ? [value] : [128 + (value % 128), ...varint(Math.floor(value / 128))];
}

/** Thrown for bytes that are no message. */
export class BrokenMessage extends Error {
  override name = "BrokenMessage";
}

function readVarint(bytes: Uint8Array, start: number): [value: number, end: number] {
  let [value, end] = [0, start];
  do {
    if (end >= bytes.length || end - start >= LONGEST_VARINT) throw new BrokenMessage("a number has no end");
    value += (bytes[end] & 127) * 128 ** (end - start);
  } while (bytes[end++] >= 128);
  return [value, end];
}

/** The content of each field with that number. */
export function* fieldsOf(message: Uint8Array, field: number): Generator<Uint8Array> {
  for (let at = 0; at < message.length; ) {
    const [key, afterKey] = readVarint(message, at);
    const wire = key % 8;
    let start = afterKey;
    if (wire === WIRE.varint) at = readVarint(message, start)[1];
    else if (wire === WIRE.bits32) at = start + 4;
    else if (wire === WIRE.bits64) at = start + 8;
    else if (wire === WIRE.sized) {
      const [size, afterSize] = readVarint(message, start);
      [start, at] = [afterSize, afterSize + size];
    } else throw new BrokenMessage("a field has no known type");
    if (at > message.length) throw new BrokenMessage("a field is cut short");
    if (key - wire === 8 * field) yield message.subarray(start, at);
  }
}

/** The first such field's content. It is empty if there is none. */
export function fieldOf(message: Uint8Array, field: number): Uint8Array {
  const [first = new Uint8Array()] = fieldsOf(message, field);
  return first;
}

/** A whole number, a choice or a boolean. `absent` is the schema's default. */
export function integerOf(message: Uint8Array, field: number, absent = 0): number {
  const content = fieldOf(message, field);
  return content.length > 0 ? readVarint(content, 0)[0] : absent;
}
