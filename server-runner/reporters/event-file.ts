// TensorBoard's event files. A file is a row of records, each with its length and two CRCs, and a record is one
// `Event` in the wire format of protocol buffers. The few fields that a run needs are spelled out here.

import { viewOf } from "../../src/io/words.ts";
import { fieldOf, fieldsOf, float32, float64, integer, integerOf, sized } from "../../src/speech/tokenizer/protobuf.ts";

export interface BoardEvent {
  /** Seconds since 1970. */
  readonly time: number;
  readonly step: number;
  /** By tag. A number is stored in 32 bits, and a text is shown as it is. */
  readonly values: Readonly<Record<string, number | string>>;
}

// The numbers of the fields, from TensorFlow's event.proto, summary.proto and tensor.proto.
const EVENT = { wallTime: 1, step: 2, fileVersion: 3, summary: 5, sessionLog: 7 };
const SESSION_LOG = { status: 1 };
const SUMMARY = { value: 1 };
const VALUE = { tag: 1, simpleValue: 2, tensor: 8, metadata: 9 };
const METADATA = { pluginData: 1 };
const PLUGIN_DATA = { pluginName: 1 };
const TENSOR = { dtype: 1, stringVal: 8 };
const [STATUS_START, DT_STRING] = [1, 7];

const decoder = new TextDecoder();

/** What a file opens with. A reader that has seen an earlier file forgets it here, since the session starts at step 0. */
export function eventFileHeader(time: number): Uint8Array {
  const wallTime = float64(EVENT.wallTime, time);
  return Uint8Array.from([
    ...record([wallTime, sized(EVENT.fileVersion, "brain.Event:2")].flat()),
    ...record([wallTime, sized(EVENT.sessionLog, integer(SESSION_LOG.status, STATUS_START))].flat()),
  ]);
}

export function eventRecord({ time, step, values }: BoardEvent): Uint8Array {
  const summary = Object.entries(values).flatMap(([tag, value]) => {
    const content = typeof value === "number" ? float32(VALUE.simpleValue, value) : textFields(value);
    return sized(SUMMARY.value, [sized(VALUE.tag, tag), content].flat());
  });
  return record([float64(EVENT.wallTime, time), integer(EVENT.step, step), sized(EVENT.summary, summary)].flat());
}

/** TensorBoard reads a text as Markdown, so it goes between fences that are longer than any in it. */
function textFields(text: string): number[] {
  const fence = "`".repeat((text.match(/`+/g) ?? []).reduce((most, { length }) => Math.max(most, length + 1), 3));
  const tensor = [integer(TENSOR.dtype, DT_STRING), sized(TENSOR.stringVal, `${fence}\n${text}\n${fence}`)].flat();
  const metadata = sized(METADATA.pluginData, sized(PLUGIN_DATA.pluginName, "text"));
  return [sized(VALUE.tensor, tensor), sized(VALUE.metadata, metadata)].flat();
}

/** The events that `eventRecord` wrote, up to the first record that is torn or damaged. */
export function readEvents(file: Uint8Array): BoardEvent[] {
  const view = viewOf(file);
  const events: BoardEvent[] = [];
  for (let start = 12; start <= file.length; ) {
    const end = start + view.getUint32(start - 12, true);
    if (end + 4 > file.length || view.getUint32(end, true) !== maskedCrc(file.subarray(start, end))) break;
    const event = file.subarray(start, end);
    start = end + 4 + 12;
    const values = Array.from(fieldsOf(fieldOf(event, EVENT.summary), SUMMARY.value), readValue);
    const time = fieldOf(event, EVENT.wallTime);
    if (values.length === 0 || time.length !== 8) continue;
    const step = integerOf(event, EVENT.step);
    events.push({ time: viewOf(time).getFloat64(0, true), step, values: Object.fromEntries(values) });
  }
  return events;
}

function readValue(value: Uint8Array): [tag: string, value: number | string] {
  const tag = decoder.decode(fieldOf(value, VALUE.tag));
  const number = fieldOf(value, VALUE.simpleValue);
  if (number.length === 4) return [tag, viewOf(number).getFloat32(0, true)];
  const fenced = decoder.decode(fieldOf(fieldOf(value, VALUE.tensor), TENSOR.stringVal));
  return [tag, fenced.slice(fenced.indexOf("\n") + 1, fenced.lastIndexOf("\n"))];
}

/** The length in 8 bytes and its CRC, then the event and its CRC. */
function record(event: number[]): Uint8Array {
  const bytes = new Uint8Array(event.length + 16);
  const view = viewOf(bytes);
  view.setUint32(0, event.length, true);
  view.setUint32(8, maskedCrc(bytes.subarray(0, 8)), true);
  bytes.set(event, 12);
  view.setUint32(bytes.length - 4, maskedCrc(bytes.subarray(12, -4)), true);
  return bytes;
}

const CRC_TABLE = Uint32Array.from({ length: 256 }, (_, byte) => {
  let crc = byte;
  for (let bit = 0; bit < 8; bit++) crc = crc & 1 ? (crc >>> 1) ^ 0x82f63b78 : crc >>> 1;
  return crc;
});

/** CRC-32C, which is not zip's CRC. The format then rotates it and adds a constant. */
function maskedCrc(bytes: Uint8Array): number {
  let crc = ~0;
  for (const byte of bytes) crc = CRC_TABLE[(crc ^ byte) & 0xff] ^ (crc >>> 8);
  return (((~crc >>> 15) | (~crc << 17)) + 0xa282ead8) >>> 0;
}
