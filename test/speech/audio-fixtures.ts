// Audio files in the forms that libsndfile does not write. Those that it writes are in test/parity/mel.test.ts.

export const little = (value: number, bytes: number) =>
  Buffer.from(Array.from({ length: bytes }, (_, i) => Math.floor(value / 256 ** i) & 255));

export function chunk(id: string, body: Uint8Array, size = body.length): Buffer {
  return Buffer.concat([Buffer.from(id), little(size, 4), body, Buffer.alloc(body.length % 2)]);
}

export function format({ code = 1, channels = 1, rate = 16000, bits = 16 } = {}): Buffer {
  const stride = channels * Math.ceil(bits / 8);
  const fields = [little(code, 2), little(channels, 2), little(rate, 4), little(rate * stride, 4)];
  return chunk("fmt ", Buffer.concat([...fields, little(stride, 2), little(bits, 2)]));
}

export function riff(chunks: Uint8Array[], size?: number): Buffer {
  return chunk("RIFF", Buffer.concat([Buffer.from("WAVE"), ...chunks]), size);
}

/** In two's complement. */
const binary = (value: number, width: number) => BigInt.asUintN(width, BigInt(value)).toString(2).padStart(width, "0");

export function packed(bits: string): Buffer {
  return Buffer.from((bits.match(/.{1,8}/g) ?? []).map((byte) => Number.parseInt(byte.padEnd(8, "0"), 2)));
}

function withChecksum(bytes: Buffer, width: number, polynomial: number): Buffer {
  let crc = 0;
  for (const byte of bytes) {
    crc ^= byte << (width - 8);
    for (let i = 0; i < 8; i++) crc = (crc << 1) ^ (crc >> (width - 1) ? polynomial | (1 << width) : 0);
  }
  return Buffer.concat([bytes, little(crc, width / 8).reverse()]);
}

/** It is numbered by its first sample, and has the right checksums whatever its body. */
export function flacFrame(first: number, count: number, layout: number, body: Uint8Array): Buffer {
  const number = `11111110${binary(first, 36).replace(/.{6}/g, "10$&")}`;
  const header = packed(`111111111111100101110000${binary(layout, 4)}0000${number}${binary(count - 1, 16)}`);
  return withChecksum(Buffer.concat([withChecksum(header, 8, 0x07), body]), 16, 0x8005);
}

export function flacStart(channels: number, bits: number, length: number): Buffer {
  const info = `${binary(16, 16)}${binary(65535, 16)}${binary(0, 48)}${binary(16000, 20)}`;
  const shape = `${binary(channels - 1, 3)}${binary(bits - 1, 5)}${binary(length, 36)}${binary(0, 128)}`;
  return Buffer.concat([Buffer.from("fLaC"), packed(`1${binary(34, 31)}${info}${shape}`)]);
}

/** Two channels, in frames of several sizes that take turns at the four layouts. */
export function flac(left: number[], right: number[], bits: number, { statesLength = true } = {}): Buffer {
  const frames = [];
  for (let first = 0, turn = 0; first < left.length; turn++) {
    const [l, r] = [left, right].map((channel) => channel.slice(first, first + 100 + 37 * (turn % 7)));
    const [side, mid] = [l.map((value, i) => value - r[i]), l.map((value, i) => Math.floor((value + r[i]) / 2))];
    const layouts = [
      [l, r],
      [l, side],
      [side, r],
      [mid, side],
    ];
    const body = layouts[turn % 4].map((samples) => {
      const depth = samples === side ? bits + 1 : bits;
      if (turn % 3 > 0 || bits > 24) return `00000010${samples.map((value) => binary(value, depth)).join("")}`;
      // The fixed predictor of order 1, with residuals in plain binary.
      const residuals = samples.slice(1).map((value, i) => binary(value - samples[i], depth + 1));
      return `00010010${binary(samples[0], depth)}0000001111${binary(depth + 1, 5)}${residuals.join("")}`;
    });
    frames.push(flacFrame(first, l.length, [1, 8, 9, 10][turn % 4], packed(body.join(""))));
    first += l.length;
  }
  return Buffer.concat([flacStart(2, bits, statesLength ? left.length : 0), ...frames]);
}
