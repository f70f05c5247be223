// The lattice of the token-and-duration transducer (TDT; Xu and others, 2023). A *cell* (t, u) is frame t with u labels
// emitted so far. From a cell, a path emits the next label or a blank, and advances by one of the durations. A blank
// lasts at least one frame. A path ends with a blank that lands just past the last frame, with all labels emitted. A
// *plain* clip uses RNN-T's rules: a label takes no frame, a blank takes one, and durations are ignored. `lattice.ts`
// explains how the paths are summed, and `joint.ts` where the cells' probabilities come from.

import type { Kernel } from "../../gpu/kernel.ts";
import { eachItem, wgsl } from "../../kernels/wgsl/template.ts";
import { LATTICE_THREADS, SCORES, WRITE_LOSS } from "./lattice.ts";

/** Sizes include padding. */
export interface TdtShape {
  readonly clips: number;
  readonly frames: number;
  /** One more than the labels. */
  readonly positions: number;
  readonly durations: readonly number[];
  readonly sigma: number;
}

/** A cell's record: the log-probabilities of the blank and the next label, the tokens' normalizer, and each duration's. */
export function recordWidth({ durations }: TdtShape): number {
  return 4 + durations.length;
}

export function recordLayout(shape: TdtShape): string {
  return wgsl`
    const BLANK = 0u;
    const LABEL = 1u;
    const MAX_LOGIT = 2u;
    const LOG_SUM = 3u;
    const DURATION = 4u;
    const DURATIONS = ${shape.durations.length}u;
    const RECORD = ${recordWidth(shape)}u;`;
}

/** The lattice is [clips, 2, frames, positions]: alpha, then beta. */
function moves(shape: TdtShape): string {
  return wgsl`
    ${SCORES}
    ${recordLayout(shape)}
    var<private> durations = array<u32, DURATIONS>(${shape.durations.join(", ")});

    struct Clip { index: u32, frames: u32, labels: u32, isPlain: bool }

    fn latticeIndex(clip: Clip, direction: u32, t: u32, u: u32) -> u32 {
      return ((clip.index * 2 + direction) * p.frames + t) * p.positions + u;
    }

    fn choices(clip: Clip) -> u32 {
      return select(DURATIONS, 1, clip.isPlain);
    }

    // A move is a token, BLANK or LABEL, with a choice of duration. The token is also the number of labels it emits.
    fn framesOf(clip: Clip, token: u32, choice: u32) -> u32 {
      return select(durations[choice], 1 - token, clip.isPlain);
    }

    fn logProb(clip: Clip, t: u32, u: u32, token: u32, choice: u32) -> f32 {
      let at = ((clip.index * p.frames + t) * p.positions + u) * RECORD;
      return records[at + token] + select(records[at + DURATION + choice] - p.sigma, 0, clip.isPlain);
    }

    // One term of beta: the paths that leave a cell by this move, and go on to the end.
    fn leaving(clip: Clip, t: u32, u: u32, token: u32, choice: u32) -> Score {
      let landing = t + framesOf(clip, token, choice);
      var beta = select(NEVER, CERTAIN, token == BLANK && landing == clip.frames && u == clip.labels);
      if (landing < clip.frames && u + token <= clip.labels && (token == LABEL || landing > t)) {
        beta = lattice[latticeIndex(clip, 1, landing, u + token)];
      }
      return times(beta, logProb(clip, t, u, token, choice));
    }`;
}

function parametersOf({ frames, positions, sigma }: TdtShape) {
  return { sizes: { frames, positions }, scalars: { sigma } };
}

/** A wavefront: every move increases t + u, so the threads compute one anti-diagonal of cells at a time. */
export function tdtLattice(shape: TdtShape): Kernel {
  const code = wgsl`
    ${moves(shape)}
    ${WRITE_LOSS}

    // One term of alpha: the paths from the start that reach a cell by this move.
    fn arriving(clip: Clip, t: u32, u: u32, token: u32, choice: u32) -> Score {
      let span = framesOf(clip, token, choice);
      if (span > t || token > u || span + token == 0) {
        return NEVER;
      }
      return times(lattice[latticeIndex(clip, 0, t - span, u - token)], logProb(clip, t - span, u - token, token, choice));
    }

    fn run(group: u32, thread: u32) {
      let index = group / 2;
      let direction = group % 2;
      let clip = Clip(index, min(frameCounts[index], p.frames), min(labelCounts[index], p.positions - 1), plain[index] != 0);
      let diagonals = clip.frames + clip.labels;
      for (var done = 0u; done < diagonals; done++) {
        let diagonal = select(done, diagonals - 1 - done, direction == 1);
        for (var u = thread; u <= min(diagonal, clip.labels); u += ${LATTICE_THREADS}) {
          let t = diagonal - u;
          if (t >= clip.frames) {
            continue;
          }
          var sum = select(NEVER, CERTAIN, direction == 0 && diagonal == 0);
          for (var choice = 0u; choice < choices(clip); choice++) {
            if (direction == 0) {
              sum = plus(sum, plus(arriving(clip, t, u, BLANK, choice), arriving(clip, t, u, LABEL, choice)));
            } else {
              sum = plus(sum, plus(leaving(clip, t, u, BLANK, choice), leaving(clip, t, u, LABEL, choice)));
            }
          }
          lattice[latticeIndex(clip, direction, t, u)] = sum;
        }
        // A diagonal is complete before a later one reads it.
        storageBarrier();
      }
      if (direction == 1 && thread == 0) {
        writeLoss(index, select(NEVER, lattice[latticeIndex(clip, 1, 0, 0)], clip.frames > 0), clip.frames, clip.labels);
      }
    }`;
  return {
    name: "tdt",
    settings: { durations: shape.durations, sigma: shape.sigma },
    indices: { input: 2, below: shape.positions },
    shader: () => ({
      reads: { records: "f32", frameCounts: "u32", labelCounts: "u32", plain: "u32" },
      writes: { losses: "f32", outcomes: "vec4f", lattice: "vec2f" },
      ...parametersOf(shape),
      threads: LATTICE_THREADS,
      groups: 2 * shape.clips,
      code,
    }),
  };
}

/**
 * The *flows* have the records' layout. BLANK and LABEL hold dy times the posterior of leaving the cell with that
 * token, and each duration holds its logit's gradient. The normalizer is copied along.
 */
export function tdtBackward(shape: TdtShape): Kernel {
  const code = wgsl`
    ${moves(shape)}

    fn item(cell: u32) {
      let index = cell / p.positions / p.frames;
      let t = cell / p.positions % p.frames;
      let u = cell % p.positions;
      let outcome = outcomes[index];
      let clip = Clip(index, u32(outcome.z), u32(outcome.w), plain[index] != 0);
      let isReal = t < clip.frames && u <= clip.labels;
      var byToken = vec2f();
      var byDuration = array<f32, DURATIONS>();
      for (var choice = 0u; isReal && choice < choices(clip); choice++) {
        let alpha = lattice[latticeIndex(clip, 0, t, u)];
        let blank = ratio(alpha + leaving(clip, t, u, BLANK, choice), outcome.xy);
        let label = ratio(alpha + leaving(clip, t, u, LABEL, choice), outcome.xy);
        byToken += dy[index] * vec2f(blank, label);
        byDuration[choice] = dy[index] * (blank + label);
      }
      let at = cell * RECORD;
      flows[at + BLANK] = byToken.x;
      flows[at + LABEL] = byToken.y;
      flows[at + MAX_LOGIT] = records[at + MAX_LOGIT];
      flows[at + LOG_SUM] = records[at + LOG_SUM];
      for (var choice = 0u; choice < DURATIONS; choice++) {
        let gradient = (byToken.x + byToken.y) * exp(records[at + DURATION + choice]) - byDuration[choice];
        flows[at + DURATION + choice] = select(gradient, 0, clip.isPlain);
      }
    }`;
  const shader = {
    reads: { records: "f32", outcomes: "vec4f", lattice: "vec2f", plain: "u32", dy: "f32" },
    writes: { flows: "f32" },
    ...parametersOf(shape),
    code,
  };
  return { name: "tdt backward", shader: () => eachItem(shape.clips * shape.frames * shape.positions, shader) };
}
