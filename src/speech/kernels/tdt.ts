// The lattice of the token-and-duration transducer (Xu and others, 2023). A *cell* is a frame of a clip, with a count of
// the labels written so far. From a cell a path emits the next label or a blank, and moves on by one of the durations.
// A blank lasts at least a frame, and a path ends with a blank that lands just past the last frame, with all labels
// written. In a *plain* clip, as in RNN-T, a label lasts no frame and a blank one, and durations are not scored.
// `lattice.ts` says how the paths are summed, and `joint.ts` where the cells' numbers come from.

import type { Kernel } from "../../gpu/kernel.ts";
import { eachItem, wgsl } from "../../kernels/wgsl/template.ts";
import { CONCLUDE, LATTICE_LANES, SCORES } from "./lattice.ts";

/** With padding. */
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
    const HIGH = 2u;
    const LOG_SUM = 3u;
    const DURATION = 4u;
    const DURATIONS = ${shape.durations.length}u;
    const RECORD = ${recordWidth(shape)}u;`;
}

/** The lattice is [clips, 2 directions, frames, positions]. */
function moves(shape: TdtShape): string {
  return wgsl`
    ${SCORES}
    ${recordLayout(shape)}
    var<private> durations = array<u32, DURATIONS>(${shape.durations.join(", ")});

    struct Clip { index: u32, frames: u32, labels: u32, isPlain: bool }

    fn place(clip: Clip, direction: u32, t: u32, u: u32) -> u32 {
      return ((clip.index * 2 + direction) * p.frames + t) * p.positions + u;
    }

    fn choices(clip: Clip) -> u32 {
      return select(DURATIONS, 1, clip.isPlain);
    }

    // A move is a token, BLANK or LABEL, with a choice of duration. The token is also the count of labels it writes.
    fn framesOf(clip: Clip, token: u32, choice: u32) -> u32 {
      return select(durations[choice], 1 - token, clip.isPlain);
    }

    fn logProb(clip: Clip, t: u32, u: u32, token: u32, choice: u32) -> f32 {
      let at = ((clip.index * p.frames + t) * p.positions + u) * RECORD;
      return records[at + token] + select(records[at + DURATION + choice] - p.sigma, 0, clip.isPlain);
    }

    // All the ways to the end that leave a cell by this move.
    fn leaving(clip: Clip, t: u32, u: u32, token: u32, choice: u32) -> Score {
      let landing = t + framesOf(clip, token, choice);
      var rest = select(NEVER, CERTAIN, token == BLANK && landing == clip.frames && u == clip.labels);
      if (landing < clip.frames && u + token <= clip.labels && (token == LABEL || landing > t)) {
        rest = lattice[place(clip, 1, landing, u + token)];
      }
      return times(rest, logProb(clip, t, u, token, choice));
    }`;
}

function parametersOf({ frames, positions, sigma }: TdtShape) {
  return { sizes: { frames, positions }, scalars: { sigma } };
}

/** Every move raises frame + labels. So the cells of one such diagonal need only earlier ones, and lanes share them. */
export function tdtLattice(shape: TdtShape): Kernel {
  const code = wgsl`
    ${moves(shape)}
    ${CONCLUDE}

    // All the ways from the start that reach a cell by this move.
    fn arriving(clip: Clip, t: u32, u: u32, token: u32, choice: u32) -> Score {
      let span = framesOf(clip, token, choice);
      if (span > t || token > u || span + token == 0) {
        return NEVER;
      }
      return times(lattice[place(clip, 0, t - span, u - token)], logProb(clip, t - span, u - token, token, choice));
    }

    fn run(group: u32, lane: u32) {
      let index = group / 2;
      let direction = group % 2;
      let clip = Clip(index, min(frameCounts[index], p.frames), min(labelCounts[index], p.positions - 1), plain[index] != 0);
      let diagonals = clip.frames + clip.labels;
      for (var done = 0u; done < diagonals; done++) {
        let diagonal = select(done, diagonals - 1 - done, direction == 1);
        for (var u = lane; u <= min(diagonal, clip.labels); u += ${LATTICE_LANES}) {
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
          lattice[place(clip, direction, t, u)] = sum;
        }
        // A diagonal is whole before a later one reads it.
        storageBarrier();
      }
      if (direction == 1 && lane == 0) {
        conclude(index, select(NEVER, lattice[place(clip, 1, 0, 0)], clip.frames > 0), clip.frames, clip.labels);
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
      lanes: LATTICE_LANES,
      groups: 2 * shape.clips,
      code,
    }),
  };
}

/**
 * The *flows* are laid out as the records are. At BLANK and LABEL is dy times the share of all paths that leave the
 * cell with that token, and at each duration its logit's gradient. The normalizer is passed on.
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
        let reach = lattice[place(clip, 0, t, u)];
        let blank = ratio(reach + leaving(clip, t, u, BLANK, choice), outcome.xy);
        let label = ratio(reach + leaving(clip, t, u, LABEL, choice), outcome.xy);
        byToken += dy[index] * vec2f(blank, label);
        byDuration[choice] = dy[index] * (blank + label);
      }
      let at = cell * RECORD;
      flows[at + BLANK] = byToken.x;
      flows[at + LABEL] = byToken.y;
      flows[at + HIGH] = records[at + HIGH];
      flows[at + LOG_SUM] = records[at + LOG_SUM];
      for (var choice = 0u; choice < DURATIONS; choice++) {
        let slope = (byToken.x + byToken.y) * exp(records[at + DURATION + choice]) - byDuration[choice];
        flows[at + DURATION + choice] = select(slope, 0, clip.isPlain);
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
