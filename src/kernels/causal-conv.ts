// Depthwise causal convolution over packed tokens. Each channel has its own filter of a few taps, and the last tap
// weighs the token itself: y[t, c] = sum over lag of weight[c, taps - 1 - lag] * x[t - lag, c].
//
// A lag that reaches before the start of a segment (models/segments.ts) reads what the segment continues: the end of its
// prompt in training, or the cache's state, which is each sequence's last taps - 1 inputs.

import type { Kernel, Shader } from "../gpu/kernel.ts";
import { ceilDiv, eachItem, wgsl } from "./wgsl/template.ts";

export interface CausalConvShape {
  readonly tokens: number;
  readonly channels: number;
  readonly taps: number;
  readonly segments: number;
  /** The cache's state is one more input, right after `x`. */
  readonly cached: boolean;
}

const TOKENS_PER_PART = 64;
export const filterParts = (tokens: number): number => ceilDiv(tokens, TOKENS_PER_PART);

/** Runs `body` for each `row` and `channel` of the result. */
function convKernel(name: string, shape: CausalConvShape, rows: number, reads: Shader["reads"], body: string): Kernel {
  const { tokens, channels, taps, segments, cached } = shape;
  const code = wgsl`
    const NONE = 0xffffffffu;
    struct Segment { start: u32, end: u32, source: u32, destination: u32 }

    // The input that is \`lag\` tokens before \`token\`.
    fn earlier(segment: Segment, token: u32, lag: u32, channel: u32) -> f32 {
      if (token >= segment.start + lag) {
        return x[(token - lag) * p.channels + channel];
      }
      if (segment.source == NONE) {
        return 0;
      }
      let back = segment.start + lag - token;
      #if ${cached}
        return state[((segment.source + 1) * (p.taps - 1) - back) * p.channels + channel];
      #else
        let prompt = segments[segment.source];
        if (back > prompt.end - prompt.start) {
          return 0;
        }
        return x[(prompt.end - back) * p.channels + channel];
      #endif
    }

    fn item(i: u32) {
      let row = i / p.channels;
      let channel = i % p.channels;
      ${body}
    }`;
  const shader = {
    reads: { segments: "Segment", x: "f32", ...(cached && { state: "f32" }), ...reads },
    writes: { result: "f32" },
    sizes: { tokens, channels, taps, segmentCount: segments },
    code,
  };
  return { name, stores: "dense", shader: () => eachItem(rows * channels, shader) };
}

export function causalConvForward(shape: CausalConvShape): Kernel {
  const body = wgsl`
    var sum = 0.0;
    if (segmentOf[row] != NONE) {
      let segment = segments[segmentOf[row]];
      for (var lag = 0u; lag < p.taps; lag++) {
        sum += weight[(channel + 1) * p.taps - 1 - lag] * earlier(segment, row, lag, channel);
      }
    }
    store(i, sum);`;
  return convKernel("causal convolution", shape, shape.tokens, { segmentOf: "u32", weight: "f32" }, body);
}

/** Each segment's last inputs: [segments, taps - 1, channels]. */
export function causalConvState(shape: CausalConvShape): Kernel {
  const body = wgsl`
    let segment = segments[row / (p.taps - 1)];
    store(i, earlier(segment, segment.end, p.taps - 1 - row % (p.taps - 1), channel));`;
  return convKernel("causal convolution state", shape, shape.segments * (shape.taps - 1), {}, body);
}

/** A token gathers from the later tokens that read it: its own segment's, and at a prompt's end, those of each answer. */
export function causalConvBackward(shape: CausalConvShape): Kernel {
  const body = wgsl`
    let own = segmentOf[row];
    var sum = 0.0;
    for (var lag = 0u; own != NONE && lag < p.taps; lag++) {
      let tap = weight[(channel + 1) * p.taps - 1 - lag];
      let end = segments[own].end;
      if (row + lag < end) {
        sum += tap * dy[(row + lag) * p.channels + channel];
        continue;
      }
      for (var answer = own + 1; answer < p.segmentCount && segments[answer].source == own; answer++) {
        let reader = segments[answer].start + row + lag - end;
        if (reader < segments[answer].end) {
          sum += tap * dy[reader * p.channels + channel];
        }
      }
    }
    store(i, sum);`;
  const reads = { segmentOf: "u32", weight: "f32", dy: "f32" };
  return convKernel("causal convolution backward", shape, shape.tokens, reads, body);
}

/** The filters' gradient in parts, [parts, channels, taps], which are then summed: WGSL has no f32 atomics. */
export function causalConvFilterBackward(shape: CausalConvShape): Kernel {
  const body = wgsl`
    let first = row * ${TOKENS_PER_PART};
    for (var lag = 0u; lag < p.taps; lag++) {
      var sum = 0.0;
      for (var token = first; token < min(first + ${TOKENS_PER_PART}, p.tokens); token++) {
        if (segmentOf[token] != NONE) {
          sum += dy[token * p.channels + channel] * earlier(segments[segmentOf[token]], token, lag, channel);
        }
      }
      store((i + 1) * p.taps - 1 - lag, sum);
    }`;
  const reads = { segmentOf: "u32", dy: "f32" };
  return convKernel("causal convolution filter backward", shape, filterParts(shape.tokens), reads, body);
}
