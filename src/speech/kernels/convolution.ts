// Depthwise convolution: each channel has its own small filter, which slides over frames and frequency bins. The layout
// is channels-last, so neighbouring threads' loads are coalesced. A 1D convolution over time has one bin.
//
// A *line* is all the bins of one output frame. A thread takes up to four channels along a line, so it loads their
// filters once, and keeps in registers the inputs that one bin shares with the next.

import type { Kernel, Shader } from "../../gpu/kernel.ts";
import { ceilDiv, eachItem, floatsPerLoad, ifVec4, unroll, wgsl } from "../../kernels/wgsl/template.ts";

export interface ConvolutionShape {
  readonly clips: number;
  /** Of the input. The output has `ceilDiv(frames, stride)` frames, and likewise for bins. */
  readonly frames: number;
  readonly bins: number;
  readonly channels: number;
  /** The input has one channel, which all filters read. */
  readonly shared: boolean;
  /** The filter's extent in frames and in bins. Both are odd. */
  readonly height: number;
  readonly width: number;
  readonly stride: number;
  readonly relu: boolean;
}

function lineCount({ clips, frames, stride }: ConvolutionShape): number {
  return clips * ceilDiv(frames, stride);
}

/** A shader for `items` lines, or runs of lines, with a thread for each column of channels. */
function eachLine(shape: ConvolutionShape, items: number, shader: Pick<Shader, "reads" | "writes" | "code">): Shader {
  const { frames, bins, channels, height, width, stride } = shape;
  const { count, alias } = floatsPerLoad(channels);
  const [columns, lines, outBins] = [channels / count, lineCount(shape), ceilDiv(bins, stride)];
  const code = wgsl`
    ${alias}

    struct Line {
      clip: u32,
      frame: u32,
      column: u32,
      // The clip's real frames, in the input and in the output.
      length: u32,
      outLength: u32,
    }

    fn lineAt(index: u32, column: u32) -> Line {
      let clip = index / p.outFrames;
      let length = min(lengths[clip], p.frames);
      return Line(clip, index % p.outFrames, column, length, (length + ${stride - 1}) / ${stride});
    }

    fn outputAt(line: Line, frame: u32, bin: u32) -> u32 {
      return ((line.clip * p.outFrames + frame) * p.outBins + bin) * p.columns + line.column;
    }

    ${shader.code}`;
  const sizes = { frames, bins, columns, lines, outFrames: ceilDiv(frames, stride), outBins };
  const work = (): number => 2 * lines * outBins * channels * height * width;
  return eachItem(items * columns, { ...shader, sizes, work, flops: work, code });
}

/** Sets `w0`, `w1` and so on: one tap each, of all the thread's channels. In memory, a channel's taps are contiguous. */
function loadFilters({ channels, height, width }: ConvolutionShape): string {
  const { count } = floatsPerLoad(channels);
  const taps = height * width;
  const number = (at: number): string => (count > 1 ? `stored${at >> 2}[${at % 4}],` : `stored${at},`);
  return wgsl`
    ${unroll(taps, (t) => `let stored${t} = weight[line.column * ${taps} + ${t}];`)}
    ${unroll(taps, (t) => `let w${t} = Floats(${unroll(count, (c) => number(c * taps + t))});`)}`;
}

/** Defines `input`, which takes coordinates in the zero-padded input. Frames past a clip's length also read as zero. */
function inputReader({ shared, height, width }: ConvolutionShape): string {
  return wgsl`
    fn input(line: Line, paddedFrame: u32, paddedBin: u32) -> Floats {
      // Before the start these wrap around, so one comparison checks both ends.
      let frame = paddedFrame - ${height >> 1};
      let bin = paddedBin - ${width >> 1};
      let inside = frame < line.length && bin < p.bins;
      let place = select(0, (line.clip * p.frames + frame) * p.bins + bin, inside);
      return select(Floats(), ${shared ? "Floats(x[place])" : "x[place * p.columns + line.column]"}, inside);
    }`;
}

/** Runs `body` for each `bin` of `line`, with the inputs under the filter's taps in `x0`, `x1` and so on. */
function slide({ height, width, stride }: ConvolutionShape, body: string): string {
  const taps = height * width;
  const isKept = (t: number): boolean => (t % width) + stride < width;
  const load = (t: number, first: string): string =>
    `input(line, line.frame * ${stride} + ${Math.floor(t / width)}, ${first}${t % width})`;
  return wgsl`
    ${unroll(taps, (t) => (isKept(t) ? `var x${t} = ${load(t, "")};` : ""))}
    for (var bin = 0u; bin < p.outBins; bin++) {
      ${unroll(taps, (t) => (isKept(t) ? "" : `let x${t} = ${load(t, `bin * ${stride} + `)};`))}
      ${body}
      ${unroll(taps, (t) => (isKept(t) ? `x${t} = x${t + stride};` : ""))}
    }`;
}

export function convolutionForward(shape: ConvolutionShape, biased: boolean): Kernel {
  const { channels, shared, height, width, stride, relu } = shape;
  const body = wgsl`
    var sum = start;
    ${unroll(height * width, (t) => `sum += w${t} * x${t};`)}
    #if ${relu}
      sum = select(sum, Floats(), sum < Floats());
    #endif
    store(outputAt(line, line.frame, bin), select(Floats(), sum, line.frame < line.outLength));`;
  const code = wgsl`
    ${inputReader(shape)}

    fn item(i: u32) {
      let line = lineAt(i / p.columns, i % p.columns);
      let start = ${biased ? "bias[line.column]" : "Floats()"};
      ${loadFilters(shape)}
      ${slide(shape, body)}
    }`;
  const { type } = floatsPerLoad(channels);
  const reads = { lengths: "u32", x: shared ? "f32" : type, weight: type, ...(biased && { bias: type }) };
  return {
    name: "convolution",
    settings: { stride, relu },
    stores: "dense",
    typed: { writes: ifVec4(type, 0) },
    shader: () => eachLine(shape, lineCount(shape), { reads, writes: { y: type }, code }),
  };
}

/** Both backward kernels begin with these inputs, and read them through `gradientAt`. `y` is there only for ReLU. */
function gradientReader({ channels, relu }: ConvolutionShape): Pick<Shader, "reads" | "code"> {
  const { type } = floatsPerLoad(channels);
  const code = wgsl`
    fn gradientAt(at: u32) -> Floats {
      return ${relu ? "select(Floats(), read_dy(at), y[at] > Floats())" : "read_dy(at)"};
    }`;
  return { reads: { lengths: "u32", dy: type, ...(relu && { y: type }) }, code };
}

/** Along one axis, the taps that touch input `stride * n + phase`, each with how far its output is from n. */
function tapsAt(phase: number, extent: number, stride: number): { tap: number; offset: number }[] {
  const taps = Array.from({ length: extent }, (_, tap) => ({ tap, offset: (phase + (extent >> 1) - tap) / stride }));
  return taps.filter(({ offset }) => Number.isInteger(offset));
}

/**
 * The input's gradient (a transposed convolution), with a channel for each filter. For each output, a thread writes a
 * cell of stride x stride inputs, so the taps that touch each of them are known at compile time.
 */
export function convolutionBackward(shape: ConvolutionShape): Kernel {
  const { channels, height, width, stride, relu } = shape;
  const { type } = floatsPerLoad(channels);
  const gradient = gradientReader(shape);
  const neighbours = new Map<string, string>();
  const cell = unroll(stride * stride, (place) => {
    const [down, across] = [Math.floor(place / stride), place % stride];
    const terms = tapsAt(down, height, stride).flatMap((row) =>
      tapsAt(across, width, stride).map(({ tap, offset }) => {
        const load = `neighbour(line, bin, ${row.offset}, ${offset})`;
        if (!neighbours.has(load)) neighbours.set(load, `g${neighbours.size}`);
        return `w${row.tap * width + tap} * ${neighbours.get(load)}`;
      }),
    );
    return `storeInput(line, line.frame * ${stride} + ${down}, bin * ${stride} + ${across}, ${terms.join(" + ") || "Floats()"});`;
  });
  const code = wgsl`
    ${gradient.code}

    fn neighbour(line: Line, centre: u32, down: i32, across: i32) -> Floats {
      let frame = u32(i32(line.frame) + down);
      let bin = u32(i32(centre) + across);
      let inside = frame < line.outLength && bin < p.outBins;
      return select(Floats(), gradientAt(select(0, outputAt(line, frame, bin), inside)), inside);
    }

    fn storeInput(line: Line, frame: u32, bin: u32, value: Floats) {
      if (frame < p.frames && bin < p.bins) {
        let at = ((line.clip * p.frames + frame) * p.bins + bin) * p.columns + line.column;
        store(at, select(Floats(), value, frame < line.length));
      }
    }

    fn item(i: u32) {
      let line = lineAt(i / p.columns, i % p.columns);
      ${loadFilters(shape)}
      for (var bin = 0u; bin < p.outBins; bin++) {
        ${[...neighbours].map(([load, name]) => `let ${name} = ${load};`).join("\n")}
        ${cell}
      }
    }`;
  const shader = { reads: { ...gradient.reads, weight: type }, writes: { dx: type }, code };
  return {
    name: "convolution backward",
    settings: { stride, relu },
    stores: "dense",
    typed: { reads: [1] },
    shader: () => eachLine(shape, lineCount(shape), shader),
  };
}

const LINES_PER_PART = 8;

export function filterParts(shape: ConvolutionShape): number {
  return ceilDiv(lineCount(shape), LINES_PER_PART);
}

/** The gradients of the filters and the bias, in `filterParts(shape)` parts: [parts, channels * taps], [parts, channels]. */
export function convolutionFilterBackward(shape: ConvolutionShape): Kernel {
  const { channels, shared, height, width, stride, relu } = shape;
  const { count, type } = floatsPerLoad(channels);
  const taps = height * width;
  const gradient = gradientReader(shape);
  const body = wgsl`
    let g = gradientAt(outputAt(line, line.frame, bin));
    biasSum += g;
    ${unroll(taps, (t) => `sum${t} += g * x${t};`)}`;
  const number = (at: number): string => (count > 1 ? `sum${at % taps}[${Math.floor(at / taps)}],` : `sum${at},`);
  const code = wgsl`
    ${gradient.code}
    ${inputReader(shape)}

    fn item(i: u32) {
      var biasSum = Floats();
      ${unroll(taps, (t) => `var sum${t} = Floats();`)}
      let first = i / p.columns * ${LINES_PER_PART};
      for (var index = first; index < min(first + ${LINES_PER_PART}, p.lines); index++) {
        let line = lineAt(index, i % p.columns);
        if (line.frame < line.outLength) {
          ${slide(shape, body)}
        }
      }
      ${unroll(taps, (t) => `dWeight[i * ${taps} + ${t}] = Floats(${unroll(count, (c) => number(t * count + c))});`)}
      dBias[i] = biasSum;
    }`;
  const reads = { ...gradient.reads, x: shared ? "f32" : type };
  return {
    name: "convolution filter backward",
    settings: { stride, relu },
    typed: { reads: [1] },
    shader: () => eachLine(shape, filterParts(shape), { reads, writes: { dWeight: type, dBias: type }, code }),
  };
}
