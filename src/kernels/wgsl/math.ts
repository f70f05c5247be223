// Scalar functions that are accurate on every GPU. WGSL's built-ins are not: tanh overflows on Metal, pow takes no
// negative base, sin is guaranteed to only eleven bits, and a compiler may assume that NaN never occurs.

import { wgsl } from "./template.ts";

export const MATH = wgsl`
  fn isFinite(x: f32) -> bool {
    return (bitcast<u32>(x) & 0x7f800000u) != 0x7f800000u;
  }

  // Infinity and NaN may not appear in a constant expression, so they pass through a function.
  fn fromBits(bits: u32) -> f32 {
    return bitcast<f32>(bits);
  }

  // A built-in may turn a NaN into an ordinary number, which would hide that a run has diverged.
  fn keepNaN(x: f32, result: f32) -> f32 {
    return select(result, x, (bitcast<u32>(x) << 1) > 0xff000000u);
  }

  // The built-in is defined only for finite numbers above zero.
  fn safeLog(x: f32) -> f32 {
    let outside = select(fromBits(0x7fc00000u), fromBits(0xff800000u), x == 0);
    return keepNaN(x, select(outside, select(x, log(x), isFinite(x)), x > 0));
  }

  fn safeTanh(x: f32) -> f32 {
    let small = x * (1 - x * x * (1.0 / 3 - x * x * (2.0 / 15)));
    let large = select(tanh(clamp(x, -9, 9)), sign(x), abs(x) > 9);
    return select(small, large, abs(x) > 0.1);
  }

  fn sigmoid(x: f32) -> f32 {
    let e = exp(-abs(x));
    return select(1, e, x < 0) / (1 + e);
  }

  fn logSigmoid(x: f32) -> f32 {
    let e = exp(-abs(x));
    // The sum 1 + e would round a small e away.
    let series = e * (1 - e * (0.5 - e * (1.0 / 3 - e * 0.25)));
    return min(x, 0) - select(log(1 + e), series, e < 0.03);
  }

  fn power(x: f32, y: f32) -> f32 {
    let isInteger = y == round(y);
    if (isInteger && abs(y) <= 64) {
      var result = 1.0;
      var square = x;
      for (var bits = u32(abs(y)); bits > 0; bits >>= 1) {
        result *= select(1, square, (bits & 1) == 1);
        square *= square;
      }
      return select(result, 1 / result, y < 0);
    }
    if (x == 0) {
      return select(fromBits(0x7f800000u), 0, y > 0);
    }
    if (x < 0 && !isInteger) {
      return fromBits(0x7fc00000u);
    }
    return pow(abs(x), y) * select(1.0, -1.0, x < 0 && y % 2 != 0);
  }

  // 32 bits of 1 / 2pi, from the one at index "first" on. The binary point stands before index 32.
  fn turnBits(first: u32) -> u32 {
    const WORDS = array<u32, 7>(0, 0x28be60db, 0x9391054a, 0x7f09d5f4, 0x7d4d3770, 0x36d8a566, 0x4f10e410);
    let shift = first % 32;
    return (WORDS[first / 32] << shift) | ((WORDS[first / 32 + 1] >> 1) >> (31 - shift));
  }

  // (cos x, sin x), by Payne-Hanek range reduction and Taylor series. Whole turns are taken off in integers: a compiler
  // may reorder floating-point steps, which would lose the digits of a large angle.
  fn cosSin(x: f32) -> vec2f {
    // |x| = mantissa * 2^(exponent - 150). Its phase counts 2^-32 of a turn, so whole turns overflow and drop out.
    let mantissa = (bitcast<u32>(x) & 0x7fffff) | 0x800000;
    let first = clamp((bitcast<u32>(x) >> 23) & 0xff, 118, 254) - 118;
    let size = mantissa * turnBits(first) + u32(f32(mantissa) * f32(turnBits(first + 32)) * 0x1p-32);
    let phase = select(size, 0 - size, x < 0);
    let isSmall = abs(x) < 0.785;
    let quadrant = select((phase + (1u << 29)) >> 30, 0, isSmall);
    let reduced = select(f32(bitcast<i32>(phase - (quadrant << 30))) * (6.283185307179586 * 0x1p-32), x, isSmall);
    let r = select(fromBits(0x7fc00000u), reduced, isFinite(x));
    let z = r * r;
    let c = 1 + z * (-0.5 + z * (1.0 / 24 + z * (-1.0 / 720 + z * (1.0 / 40320))));
    let s = r + r * z * (-1.0 / 6 + z * (1.0 / 120 + z * (-1.0 / 5040 + z * (1.0 / 362880))));
    return select(vec2f(c, s), vec2f(-s, c), (quadrant & 1) == 1) * select(1.0, -1.0, quadrant >= 2);
  }

  // Each activation returns (value, derivative).
  fn silu(x: f32) -> vec2f {
    let s = sigmoid(x);
    return vec2f(x * s, s * (1 + x * (1 - s)));
  }

  // Exact GELU: x times the normal CDF, whose tail comes from formula 7.1.26 of Abramowitz and Stegun.
  fn gelu(x: f32) -> vec2f {
    let z = min(abs(x), 20);
    let gaussian = exp(-0.5 * z * z);
    let t = 1 / (1 + 0.2316418883 * z);
    let tail = gaussian * t * (0.127414796 + t * (-0.142248368 + t * (0.7107068705 + t * (-0.7265760135 + t * 0.5307027145))));
    let cdf = select(1 - tail, tail, x < 0);
    return vec2f(x * cdf, cdf + x * gaussian * 0.3989422804);
  }

  // GELU's tanh approximation, written with (1 + tanh u) / 2 = sigmoid 2u.
  fn geluTanh(x: f32) -> vec2f {
    let z = clamp(x, -20, 20);
    let s = sigmoid(1.5957691216 * z * (1 + 0.044715 * z * z));
    return vec2f(x * s, s + z * s * (1 - s) * 1.5957691216 * (1 + 0.134145 * z * z));
  }
`;

export type Activation = "silu" | "gelu" | "geluTanh";
