import { describe, expect, test } from "vitest";
import { rope, ropeAngles } from "../../src/autograd/ops/attention.ts";
import { gated, layerNorm, rmsNorm } from "../../src/autograd/ops/layers.ts";
import { concat, dropout, type Tensor, tensor } from "../../src/index.ts";
import { checkOp, MANY_ROWS } from "../support/check-op.ts";
import { fullDevice } from "../support/devices.ts";
import * as ref from "../support/reference.ts";

describe("norms", () => {
  for (const shape of [[7, 33], [2, 17, 136], [3, 1], ...MANY_ROWS.map((rows) => [rows, 5])]) {
    const inputs = [shape, shape.slice(-1)];
    checkOp(
      "rmsNorm",
      (x, gain) => rmsNorm(x, gain, 0.01),
      (x, gain) => ref.norm(x, gain, false, 0.01),
      inputs,
    );
    checkOp(
      "layerNorm",
      (x, gain) => layerNorm(x, gain),
      (x, gain) => ref.norm(x, gain, true),
      inputs,
    );
  }
  checkOp(
    "rmsNorm of zeros",
    (x, gain) => rmsNorm(x, gain),
    (x, gain) => ref.norm(x, gain, false),
    [{ shape: [2, 8], values: () => 0 }, [8]],
  );
  checkOp(
    "layerNorm far from zero",
    (x, gain) => layerNorm(x, gain),
    (x, gain) => ref.norm(x, gain, true),
    [{ shape: [2, 8], values: (x) => 4096 + Math.round(8 * x) }, [8]],
  );
});

describe("gated", () => {
  for (const activation of ["silu", "gelu", "geluTanh"] as const) {
    const combine = ref.elementwise((gate, up) => ref.ACTIVATIONS[activation](gate) * up);
    for (const [rows, width] of [[7, 5], [3, 8], ...MANY_ROWS.map((rows) => [rows, 2])]) {
      checkOp(
        activation,
        (x) => gated(x, activation),
        (x) => combine(ref.slice(x, 0, width, 1), ref.slice(x, width, 2 * width, 1)),
        [{ shape: [rows, 2 * width], values: (x) => 4 * x }],
      );
    }
  }
});

describe("rope", () => {
  /** Two heads of Q, one of K and one of V, which is not rotated. `used` picks the parts that reach the result. */
  function checkRope(tokens: number, half: number, used = [0, 1, 2], width = 2 * half): void {
    const positions = ref.randomIds(tokens, 100_000);
    // Powers of two keep each angle exact in f32.
    const frequencies = Array.from({ length: half }, (_, i) => 4 ** -i);
    const heads = used.flatMap((part) => [[0, 1], [2], [3]][part]);
    checkOp(
      `parts ${used}, ${2 * half} of ${width} channels`,
      (x) => {
        const parts = rope(x, ropeAngles(tensor(x.device, positions), tensor(x.device, frequencies)), [2, 1, 1], 2);
        return concat(
          used.map((part) => parts[part]),
          1,
        );
      },
      (x) =>
        ref.tabulate([tokens, heads.length, width], ([token, n, channel]) => {
          if (channel >= 2 * half) return ref.at(x, [token, heads[n] * width + channel]);
          const angle = heads[n] < 3 ? positions[token] * frequencies[channel % half] : 0;
          const [a, b] = [0, half].map((plus) => ref.at(x, [token, heads[n] * width + (channel % half) + plus]));
          return channel < half ? a * Math.cos(angle) - b * Math.sin(angle) : b * Math.cos(angle) + a * Math.sin(angle);
        }),
      [[tokens, 4 * width]],
    );
  }
  checkRope(53, 3);
  checkRope(137, 3);
  checkRope(5, 8);
  checkRope(3, 8, [1]);
  checkRope(5, 3, [0, 1, 2], 8);
  checkRope(5, 4, [0, 1, 2], 32);
});

describe("dropout", () => {
  function scramble(word: number): number {
    const once = Math.imul(word ^ (word >>> 16), 0x85ebca6b);
    const twice = Math.imul(once ^ (once >>> 13), 0xc2b2ae35);
    return (twice ^ (twice >>> 16)) >>> 0;
  }
  for (const [rows, width] of [[7, 9], [4, 8], ...MANY_ROWS.map((rows) => [rows, 2])]) {
    const keys = ref.randomIds(rows, 2 ** 32);
    const draw = (row: number, column: number) =>
      scramble(scramble(keys[row] ^ scramble(3 + 0x9e3779b9)) ^ scramble(column + 1));
    const mask = ref.tabulate([rows, width], ([row, column]) => (draw(row, column) < 2 ** 30 ? 0 : 4 / 3));
    checkOp(
      "a key for each row",
      (x) => dropout(x, 0.25, tensor(x.device, keys), 3),
      (x) => ref.mul(x, mask),
      [[rows, width]],
    );
  }

  test("drops the given fraction, and independently for another key or site", async () => {
    const device = await fullDevice();
    const ones = tensor(device, new Float32Array(40_000).fill(1));
    const dropped = (key: number, site: number): Tensor =>
      dropout(ones, 0.3, tensor(device, Uint32Array.of(key)), site).equal(0);
    const share = async (x: Tensor) => ref.average([...(await x.read())]);
    expect(await share(dropped(0, 0))).toBeCloseTo(0.3, 2);
    expect(await share(dropped(0, 0).mul(dropped(1, 0)))).toBeCloseTo(0.09, 2);
    expect(await share(dropped(0, 0).mul(dropped(0, 1)))).toBeCloseTo(0.09, 2);
  });
});
