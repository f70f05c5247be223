// TensorBoard's event files. A file is a row of records, each with its length and two CRCs, and a record is one
// `Event` in the wire format of protocol buffers. The few fields that a run needs are spelled out here.

import { PbfReader, PbfWriter } from "pbf";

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

const viewOf = (bytes: Uint8Array): DataView => new DataView(bytes.buffer, bytes.byteOffset, bytes.length);

/** Writes a nested message. */
function nest(pbf: PbfWriter, field: number, writeFields: () => void): void {
  pbf.writeMessage(field, writeFields, undefined);
}

function eventAt(time: number, writeFields: (pbf: PbfWriter) => void): Uint8Array {
  const pbf = new PbfWriter();
  pbf.writeDoubleField(EVENT.wallTime, time);
  writeFields(pbf);
  return record(pbf.finish());
}

/** What a file opens with. A reader that has seen an earlier file forgets it here, since the session starts at step 0. */
export function eventFileHeader(time: number): Uint8Array {
  return Buffer.concat([
    eventAt(time, (pbf) => pbf.writeStringField(EVENT.fileVersion, "brain.Event:2")),
    eventAt(time, (pbf) => nest(pbf, EVENT.sessionLog, () => pbf.writeVarintField(SESSION_LOG.status, STATUS_START))),
  ]);
}

export function eventRecord({ time, step, values }: BoardEvent): Uint8Array {
  return eventAt(time, (pbf) => {
    pbf.writeVarintField(EVENT.step, step);
    nest(pbf, EVENT.summary, () => {
      for (const [tag, value] of Object.entries(values)) nest(pbf, SUMMARY.value, () => writeValue(pbf, tag, value));
    });
  });
}

function writeValue(pbf: PbfWriter, tag: string, value: number | string): void {
  pbf.writeStringField(VALUE.tag, tag);
  if (typeof value === "number") {
    pbf.writeFloatField(VALUE.simpleValue, value);
    return;
  }
  // TensorBoard reads a text as Markdown, so it goes between fences that are longer than any in it.
  const fence = "`".repeat((value.match(/`+/g) ?? []).reduce((most, { length }) => Math.max(most, length + 1), 3));
  nest(pbf, VALUE.tensor, () => {
    pbf.writeVarintField(TENSOR.dtype, DT_STRING);
    pbf.writeStringField(TENSOR.stringVal, `${fence}\n${value}\n${fence}`);
  });
  nest(pbf, VALUE.metadata, () =>
    nest(pbf, METADATA.pluginData, () => pbf.writeStringField(PLUGIN_DATA.pluginName, "text")),
  );
}

/** The events that `eventRecord` wrote, up to the first record that is torn or damaged. */
export function readEvents(file: Uint8Array): BoardEvent[] {
  const view = viewOf(file);
  const events: BoardEvent[] = [];
  for (let start = 12; start <= file.length; ) {
    const end = start + view.getUint32(start - 12, true);
    if (end + 4 > file.length || view.getUint32(end, true) !== maskedCrc(file.subarray(start, end))) break;
    const event = readEvent(new PbfReader(file.subarray(start, end)));
    if (Object.keys(event.values).length > 0) events.push(event);
    start = end + 4 + 12;
  }
  return events;
}

function readEvent(pbf: PbfReader): BoardEvent {
  const event = { time: 0, step: 0, values: {} as Record<string, number | string> };
  let tag = "";
  const readTensor = (field: number): void => {
    if (field !== TENSOR.stringVal) return;
    const fenced = pbf.readString();
    event.values[tag] = fenced.slice(fenced.indexOf("\n") + 1, fenced.lastIndexOf("\n"));
  };
  const readValue = (field: number): void => {
    if (field === VALUE.tag) tag = pbf.readString();
    if (field === VALUE.simpleValue) event.values[tag] = pbf.readFloat();
    if (field === VALUE.tensor) pbf.readMessage(readTensor, undefined);
  };
  return pbf.readFields((field) => {
    if (field === EVENT.wallTime) event.time = pbf.readDouble();
    if (field === EVENT.step) event.step = pbf.readVarint();
    if (field === EVENT.summary)
      pbf.readMessage((inner) => inner === SUMMARY.value && pbf.readMessage(readValue, undefined), undefined);
  }, event);
}

/** The length in 8 bytes and its CRC, then the event and its CRC. */
function record(event: Uint8Array): Uint8Array {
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
