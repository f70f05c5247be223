// The gated delta rule (Yang et al., 2024), a linear attention. Each head has a state S of [key width, value width] in
// place of a KV cache. For each token it decays S, corrects what S predicts for the key, and reads S with the query:
//   S *= alpha,   error = v - S^T k,   S += beta k error^T,   o = S^T q.
// The columns of S are independent. So a few threads keep one column in registers, and scan the tokens in order.
//
// Backward never holds a state for each token, and never undoes a decay, which would divide by almost zero. It is a
// chunked scan. Forward saves the errors, and S where each chunk of 64 tokens starts. Then, with dS for S's gradient:
//   1. `deltaValueBackward` scans the columns of dS from the last token to the first. It gives dV, and dS where each
//      chunk ends.
//   2. Once the errors and dV are known, the rows of S and dS are independent, and so are the chunks.
//      `deltaKeyBackward` recomputes them within each chunk, for dQ and dK. No sum crosses workgroups.
//   3. `deltaGateBackward` needs no state at all.
//
// qk is [tokens, 2, key heads, key width], and a key head serves several value heads. gates is [tokens, heads, 2]:
// log alpha and log beta. A stored state is [heads, value width, key width], so that a column is contiguous.

import type { Kernel, Shader } from "../gpu/kernel.ts";
import { ceilDiv, floatsPerLoad, unroll, wgsl } from "./wgsl/template.ts";

export type DeltaShape = Readonly<
  Record<"tokens" | "segments" | "keyHeads" | "heads" | "keyWidth" | "valueWidth", number>
>;

const [THREADS, CHUNK, NUMBERS_PER_THREAD] = [64, 64, 16];

/** A chunk ends at each multiple of CHUNK and at each segment's end, so there are at most this many. */
export function chunkCount({ tokens, segments }: DeltaShape): number {
  return ceilDiv(tokens, CHUNK) + segments - 1;
}

interface Scan extends Pick<Shader, "reads" | "writes" | "code"> {
  /** A *line* is a vector that a few threads share, such as a column of S. Each head has `lines` of this `length`. */
  readonly lines: number;
  readonly length: number;
  /** The code's `fn scan(task: u32)` runs for each line and each task, which is a segment or a run of CHUNK tokens. */
  readonly tasks: number;
}

/** A thread's share of a line is a `Slice`. A tensor of "Floats" holds lines, and gets `load_` or `save_` for them. */
function scanKernel(name: string, shape: DeltaShape, { lines, length, tasks, reads, writes, code }: Scan): Kernel {
  const { tokens, segments, keyHeads, heads, keyWidth, valueWidth } = shape;
  const { count, alias, sumOf } = floatsPerLoad(length);
  const parts = [16, 8, 4, 2].find((n) => length >= n * NUMBERS_PER_THREAD && length % (n * count) === 0) ?? 1;
  const pieces = length / count / parts;
  const groupsPerTask = ceilDiv(heads * lines * parts, THREADS);
  const piece = (tensor: string, n: number): string => `${tensor}[at * ${length / count} + ${n * parts} + part]`;
  const load = (tensor: string): string => `fn load_${tensor}(at: u32) -> Slice {
    return Slice(${unroll(pieces, (n) => `${piece(tensor, n)},`)});
  }`;
  const save = (tensor: string): string => `fn save_${tensor}(at: u32, x: Slice) {
    if (inBounds) { ${unroll(pieces, (n) => `${piece(tensor, n)} = x[${n}];`)} }
  }`;
  const accessors = (tensors: Shader["reads"], accessor: typeof load): string =>
    Object.keys(tensors).reduce((all, tensor) => (tensors[tensor] === "Floats" ? all + accessor(tensor) : all), "");
  const source = wgsl`
    ${alias}
    alias Slice = array<Floats, ${pieces}>;
    struct Segment { start: u32, end: u32, source: u32, destination: u32 }
    const NONE = 0xffffffffu;
    const CHUNK = ${CHUNK}u;
    const HEADS = ${heads}u;
    const KEY_HEADS = ${keyHeads}u;
    const KEY_WIDTH = ${keyWidth}u;
    const VALUE_WIDTH = ${valueWidth}u;
    const PARTS = ${parts}u;
    var<private> head: u32;
    var<private> line: u32;
    var<private> part: u32;
    var<private> inBounds: bool;
    var<private> place: u32;
    var<workgroup> partials: array<f32, ${2 * THREADS}>;
    ${accessors(reads, load)}
    ${accessors(writes, save)}

    // Where this head's vectors are. A chunk's number is its segment's plus token / CHUNK, which no other chunk has.
    fn queryAt(token: u32) -> u32 { return 2 * token * KEY_HEADS + head / (HEADS / KEY_HEADS); }
    fn keyAt(token: u32) -> u32 { return queryAt(token) + KEY_HEADS; }
    fn headAt(row: u32) -> u32 { return row * HEADS + head; }
    fn lineAt(row: u32) -> u32 { return headAt(row) * ${lines} + line; }
    fn isWriter() -> bool { return inBounds && part == 0; }

    fn scaled(a: f32, x: Slice) -> Slice { return Slice(${unroll(pieces, (n) => `a * x[${n}],`)}); }
    fn plus(x: Slice, a: f32, y: Slice) -> Slice { return Slice(${unroll(pieces, (n) => `x[${n}] + a * y[${n}],`)}); }

    // The dot product of two whole lines. Calls take turns between the halves of "partials", so one barrier is enough.
    fn lineDot(x: Slice, y: Slice) -> f32 {
      var products = Floats();
      ${unroll(pieces, (n) => `products += x[${n}] * y[${n}];`)}
      var sum = ${sumOf("products")};
      #if ${parts > 1}
        place ^= ${THREADS};
        partials[place] = sum;
        // Every thread has written its partial sum before any is read.
        workgroupBarrier();
        ${unroll(parts - 1, (n) => `sum += partials[place ^ ${n + 1}];`)}
      #endif
      return sum;
    }
    ${code}

    fn run(group: u32, thread: u32) {
      // Threads past the last line must reach the barriers too, so they repeat it and write nothing.
      let index = (group % ${groupsPerTask} * ${THREADS} + thread) / PARTS;
      inBounds = index < ${heads * lines};
      head = min(index / ${lines}, HEADS - 1);
      line = index % ${lines};
      part = thread % PARTS;
      place = thread;
      scan(group / ${groupsPerTask});
    }`;
  const shader = {
    reads: { segments: "Segment", ...reads },
    writes,
    sizes: { segmentCount: segments },
    threads: THREADS,
    groups: tasks * groupsPerTask,
    work: () => 8 * tokens * heads * lines * length,
    code: source,
  };
  // Padding tokens are in no segment, so nothing is stored for them.
  return { name, stores: "sparse", shader: () => shader };
}

function byColumn({ segments, keyWidth, valueWidth }: DeltaShape): Omit<Scan, "reads" | "writes" | "code"> {
  return { lines: valueWidth, length: keyWidth, tasks: segments };
}

/** With a cache, each segment starts from one of its rows, and `states` gets the segments' final states. */
export function deltaForward(shape: DeltaShape, hasCache: boolean): Kernel {
  const code = wgsl`
    fn scanSegment(s: u32, initial: Slice) -> Slice {
      let segment = segments[s];
      var state = initial;
      for (var t = segment.start; t < segment.end; t++) {
        #if ${!hasCache}
          if (t == segment.start || t % CHUNK == 0) {
            save_states(lineAt(s + t / CHUNK), state);
          }
        #endif
        let gate = exp(gates[headAt(t)]);
        let k = load_qk(keyAt(t));
        let q = load_qk(queryAt(t));
        state = scaled(gate.x, state);
        let error = v[lineAt(t)] - lineDot(state, k);
        state = plus(state, gate.y * error, k);
        let output = lineDot(state, q);
        if (isWriter()) {
          store(lineAt(t), output);
          ${hasCache ? "" : "errors[lineAt(t)] = error;"}
        }
      }
      return state;
    }

    fn scan(s: u32) {
      let source = segments[s].source;
      #if ${hasCache}
        var initial = Slice();
        if (source != NONE) {
          initial = load_cache(lineAt(source));
        }
        save_states(lineAt(s), scanSegment(s, initial));
      #else
        // A prompt's workgroups also scan its answers, which all start from its final state.
        if (source == NONE) {
          let state = scanSegment(s, Slice());
          for (var answer = s + 1; answer < p.segmentCount && segments[answer].source == s; answer++) {
            scanSegment(answer, state);
          }
        }
      #endif
    }`;
  const reads = { gates: "vec2f", qk: "Floats", v: "f32", ...(hasCache && { cache: "Floats" }) };
  const writes = { o: "f32", states: "Floats", ...(!hasCache && { errors: "f32" }) };
  return scanKernel(hasCache ? "deltaRule cached" : "deltaRule", shape, { ...byColumn(shape), reads, writes, code });
}

/** It also writes `overlaps`, each column's dot product of S and dS where a chunk starts. */
export function deltaValueBackward(shape: DeltaShape): Kernel {
  const code = wgsl`
    fn scanSegment(s: u32, dFinal: Slice) -> Slice {
      let segment = segments[s];
      var dState = dFinal;
      for (var next = segment.end; next > segment.start; next--) {
        let t = next - 1;
        let chunk = lineAt(s + t / CHUNK);
        if (next == segment.end || next % CHUNK == 0) {
          save_dStates(chunk, dState);
        }
        let gate = exp(gates[headAt(t)]);
        let k = load_qk(keyAt(t));
        dState = plus(dState, dO[lineAt(t)], load_qk(queryAt(t)));
        let dError = gate.y * lineDot(dState, k);
        dState = scaled(gate.x, plus(dState, -dError, k));
        if (isWriter()) {
          store(lineAt(t), dError);
        }
        if (t == segment.start || t % CHUNK == 0) {
          let overlap = lineDot(dState, load_states(chunk));
          if (isWriter()) {
            overlaps[chunk] = overlap;
          }
        }
      }
      return dState;
    }

    fn scan(s: u32) {
      if (segments[s].source == NONE) {
        // The gradient of a prompt's final state is the sum of what its answers send back.
        var dFinal = Slice();
        for (var answer = s + 1; answer < p.segmentCount && segments[answer].source == s; answer++) {
          dFinal = plus(dFinal, 1, scanSegment(answer, Slice()));
        }
        scanSegment(s, dFinal);
      }
    }`;
  const reads = { gates: "vec2f", qk: "Floats", dO: "f32", states: "Floats" };
  const writes = { dV: "f32", dStates: "Floats", overlaps: "f32" };
  return scanKernel("deltaRule backward dV", shape, { ...byColumn(shape), reads, writes, code });
}

/** Calls `scanChunk` for each chunk in a run of CHUNK tokens. */
const EACH_CHUNK = wgsl`
  fn scan(task: u32) {
    for (var s = 0u; s < p.segmentCount; s++) {
      let start = max(segments[s].start, task * CHUNK);
      let end = min(segments[s].end, (task + 1) * CHUNK);
      if (start < end) {
        scanChunk(s + task, start, end);
      }
    }
  }`;

/**
 * dQ and dK for each value head: [tokens, 2, heads, key width]. A key both reads S and writes to it. The "read" pass
 * recomputes S, for dQ and the first part of dK. The "write" pass recomputes dS, for the second.
 */
export function deltaKeyBackward(shape: DeltaShape, pass: "read" | "write"): Kernel {
  const { count } = floatsPerLoad(shape.valueWidth);
  const code = wgsl`
    // This thread's slice of a row of a stored state. The array's length is a constant, so the loop is unrolled.
    fn loadRow(chunk: u32) -> Slice {
      var row: Slice;
      for (var n = 0u; n < VALUE_WIDTH / ${count} / PARTS; n++) {
        let at = (headAt(chunk) * VALUE_WIDTH + (n * PARTS + part) * ${count}) * KEY_WIDTH + line;
        row[n] = Floats(${unroll(count, (c) => `states[at + ${c} * KEY_WIDTH],`)});
      }
      return row;
    }

    fn scanChunk(chunk: u32, start: u32, end: u32) {
      var row = loadRow(chunk);
      for (var step = 0u; step < end - start; step++) {
        let t = ${pass === "read" ? "start + step" : "end - 1 - step"};
        let gate = exp(gates[headAt(t)]);
        let k = qk[keyAt(t) * KEY_WIDTH + line];
        #if ${pass === "read"}
          row = scaled(gate.x, row);
          let dK = -lineDot(row, load_dV(headAt(t)));
          row = plus(row, gate.y * k, load_errors(headAt(t)));
          let dQ = lineDot(row, load_dO(headAt(t)));
        #else
          row = plus(row, qk[queryAt(t) * KEY_WIDTH + line], load_dO(headAt(t)));
          let dK = gate.y * lineDot(row, load_errors(headAt(t)));
          row = scaled(gate.x, plus(row, -k, load_dV(headAt(t))));
        #endif
        if (isWriter()) {
          ${pass === "read" ? "store(lineAt(2 * t), dQ);" : ""}
          store(lineAt(2 * t + 1), dK);
        }
      }
    }
    ${EACH_CHUNK}`;
  const reads = { gates: "vec2f", qk: "f32", errors: "Floats", dO: "Floats", dV: "Floats", states: "f32" };
  const byRow = { lines: shape.keyWidth, length: shape.valueWidth, tasks: ceilDiv(shape.tokens, CHUNK) };
  return scanKernel(`deltaRule backward dK ${pass}`, shape, { ...byRow, reads, writes: { dQK: "f32" }, code });
}

/**
 * The gradient of log alpha is the sum of S * dS. From one token to the next it changes by dV . v - dO . o. Each chunk
 * starts again from the sum itself, so that rounding errors do not build up along a sequence.
 */
export function deltaGateBackward(shape: DeltaShape): Kernel {
  const code = wgsl`
    fn scanChunk(chunk: u32, start: u32, end: u32) {
      var dLogAlpha = overlaps[headAt(chunk)];
      for (var t = start; t < end; t++) {
        let at = headAt(t);
        let dError = load_dV(at);
        let dLogBeta = lineDot(dError, load_errors(at));
        if (isWriter()) {
          store(at, vec2f(dLogAlpha, dLogBeta));
        }
        dLogAlpha += lineDot(dError, load_v(at)) - lineDot(load_dO(at), load_o(at));
      }
    }
    ${EACH_CHUNK}`;
  const reads = { overlaps: "f32", errors: "Floats", v: "Floats", dV: "Floats", o: "Floats", dO: "Floats" };
  const byHead = { lines: 1, length: shape.valueWidth, tasks: ceilDiv(shape.tokens, CHUNK) };
  return scanKernel("deltaRule backward gates", shape, { ...byHead, reads, writes: { dGates: "vec2f" }, code });
}
