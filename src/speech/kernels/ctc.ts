// Connectionist temporal classification (CTC; Graves and others, 2006). A clip's *states* are its labels with a blank
// before, between and after them. At each frame a path stays in its state, moves to the next, or skips a blank between
// two different labels. `lattice.ts` explains how the paths are summed.

import type { Kernel } from "../../gpu/kernel.ts";
import { MATH } from "../../kernels/wgsl/math.ts";
import { eachRow, rowTuning } from "../../kernels/wgsl/rows.ts";
import { eachItem, wgsl } from "../../kernels/wgsl/template.ts";
import { LATTICE_THREADS, NORMALIZER, SCORES, WRITE_LOSS } from "./lattice.ts";

/** Sizes include padding. The last of the `classes` is the blank. */
export type CtcShape = {
  readonly clips: number;
  readonly frames: number;
  readonly labels: number;
  readonly classes: number;
};

/** The lattice is [clips, 2, frames, 2 * labels + 1]: alpha, then beta. Both include the frame's own emission. */
const LAYOUT = wgsl`
  fn latticeIndex(clip: u32, direction: u32, frame: u32, state: u32) -> u32 {
    return ((clip * 2 + direction) * p.frames + frame) * (2 * p.labels + 1) + state;
  }

  fn logProb(row: u32, id: u32) -> f32 {
    return logits[row * p.classes + id] - normalizers[row].x - normalizers[row].y;
  }`;

/** Each frame's log-softmax normalizer. */
export function ctcNormalizers({ clips, frames, classes }: CtcShape): Kernel {
  const code = wgsl`
    ${MATH}
    ${NORMALIZER}

    fn row(r: u32, first: u32, inBounds: bool) {
      let result = normalizer(r * p.classes, p.classes, first);
      if (inBounds && first == 0) {
        normalizers[r] = result;
      }
    }`;
  const shader = { reads: { logits: "f32" }, writes: { normalizers: "vec2f" }, sizes: { classes }, code };
  return { name: "ctc softmax", tuning: rowTuning, shader: (variant) => eachRow(clips * frames, variant, shader) };
}

/** The threads divide the states. Beta's recursion is alpha's, with frames and states mirrored. */
export function ctcLattice(shape: CtcShape): Kernel {
  const code = wgsl`
    ${SCORES}
    ${WRITE_LOSS}
    ${LAYOUT}

    fn idOf(clip: u32, state: u32) -> u32 {
      if (state % 2 == 0) {
        return p.classes - 1;
      }
      return targets[clip * p.labels + state / 2];
    }

    fn mirrored(direction: u32, index: u32, count: u32) -> u32 {
      return select(index, count - 1 - index, direction == 1);
    }

    fn run(group: u32, thread: u32) {
      let clip = group / 2;
      let direction = group % 2;
      let frames = min(frameCounts[clip], p.frames);
      let labels = min(labelCounts[clip], p.labels);
      let states = 2 * labels + 1;
      for (var t = 0u; t < frames; t++) {
        let frame = mirrored(direction, t, frames);
        for (var s = thread; s < states; s += ${LATTICE_THREADS}) {
          let state = mirrored(direction, s, states);
          let id = idOf(clip, state);
          var sum = select(NEVER, CERTAIN, s < 2);
          if (t > 0) {
            let before = latticeIndex(clip, direction, mirrored(direction, t - 1, frames), 0);
            sum = lattice[before + state];
            if (s > 0) {
              sum = plus(sum, lattice[before + mirrored(direction, s - 1, states)]);
            }
            let skipFrom = mirrored(direction, s - 2, states);
            if (s > 1 && idOf(clip, skipFrom) != id) {
              sum = plus(sum, lattice[before + skipFrom]);
            }
          }
          lattice[latticeIndex(clip, direction, frame, state)] = times(sum, logProb(clip * p.frames + frame, id));
        }
        // A frame is complete before the next one reads it.
        storageBarrier();
      }
      if (direction == 0 && thread == 0) {
        var total = NEVER;
        if (frames > 0) {
          let last = latticeIndex(clip, 0, frames - 1, states - 1);
          total = lattice[last];
          if (labels > 0) {
            total = plus(total, lattice[last - 1]);
          }
        }
        writeLoss(clip, total, frames, labels);
      }
    }`;
  const { clips, ...sizes } = shape;
  return {
    name: "ctc",
    indices: { input: 2, below: shape.classes - 1 },
    shader: () => ({
      reads: { logits: "f32", normalizers: "vec2f", targets: "u32", frameCounts: "u32", labelCounts: "u32" },
      writes: { losses: "f32", outcomes: "vec4f", lattice: "vec2f" },
      sizes,
      threads: LATTICE_THREADS,
      groups: 2 * clips,
      code,
    }),
  };
}

/** dy * (softmax - the posterior of this id at this frame). One thread per logit adds up the id's states in order. */
export function ctcBackward(shape: CtcShape): Kernel {
  const code = wgsl`
    ${SCORES}
    ${LAYOUT}

    fn item(i: u32) {
      let row = i / p.classes;
      let id = i % p.classes;
      let clip = row / p.frames;
      let frame = row % p.frames;
      let outcome = outcomes[clip];
      if (frame >= u32(outcome.z)) {
        dLogits[i] = 0;
        return;
      }
      let emission = logProb(row, id);
      let isBlank = id == p.classes - 1;
      var posterior = 0.0;
      for (var label = 0u; label < u32(outcome.w) + u32(isBlank); label++) {
        if (isBlank || targets[clip * p.labels + label] == id) {
          let state = 2 * label + u32(!isBlank);
          let alphaBeta = lattice[latticeIndex(clip, 0, frame, state)] + times(lattice[latticeIndex(clip, 1, frame, state)], -emission);
          posterior += ratio(alphaBeta, outcome.xy);
        }
      }
      dLogits[i] = dy[clip] * (exp(emission) - posterior);
    }`;
  const { clips, ...sizes } = shape;
  const count = clips * shape.frames * shape.classes;
  const shader = {
    reads: { logits: "f32", normalizers: "vec2f", targets: "u32", outcomes: "vec4f", lattice: "vec2f", dy: "f32" },
    writes: { dLogits: "f32" },
    sizes,
    work: () => count * shape.labels * 4,
    code,
  };
  return { name: "ctc backward", shader: () => eachItem(count, shader) };
}
