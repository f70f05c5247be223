// What the CTC and TDT losses share. Each sums the probabilities of all paths through a *lattice*, in logarithms. Two
// groups serve a clip: one sums the ways from the start to each place, and the other those from each place to the end.
// A step's share of all paths, from which the gradient follows, is the product of the two over the total.
//
// On a long clip those logarithms are in the thousands, where f32 keeps three decimals, and a share depends on their
// differences. So a *score* is two numbers: a whole one, which is exact, and the small rest.

import { MATH } from "../../kernels/wgsl/math.ts";
import { wgsl } from "../../kernels/wgsl/template.ts";

export const LATTICE_LANES = 256;
/** Numbers in a score. */
export const SCORE_WIDTH = 2;
/** Numbers in a clip's *outcome*: the score of all its paths, its frames (0 if it has no path), and its labels. */
export const OUTCOME_WIDTH = 4;

export const SCORES = wgsl`
  ${MATH}
  alias Score = vec2f;
  const CERTAIN = Score(0, 0);
  // It stands for minus infinity, which a compiler may assume does not exist.
  const NEVER = Score(-1e30, 0);

  // log(a / b). The rounding changes nothing, but keeps a compiler from adding the terms in another order.
  fn gap(a: Score, b: Score) -> f32 {
    return round(a.x - b.x) + (a.y - b.y);
  }

  fn ratio(a: Score, b: Score) -> f32 {
    let x = gap(a, b);
    return keepNaN(x, select(exp(max(x, -80)), 0, x < -80));
  }

  fn times(a: Score, logProb: f32) -> Score {
    let rest = a.y + logProb;
    let carry = round(rest);
    return Score(a.x + carry, rest - carry);
  }

  fn plus(a: Score, b: Score) -> Score {
    let x = gap(a, b);
    return times(select(b, a, x > 0), keepNaN(x, log(1 + exp(max(-abs(x), -80)))));
  }`;

/** For a shader that writes `outcomes` and `losses`. */
export const CONCLUDE = wgsl`
  fn conclude(clip: u32, total: Score, frameCount: u32, labelCount: u32) {
    let impossible = isFinite(total.x) && total.x < NEVER.x / 2;
    outcomes[clip] = vec4f(total, select(f32(frameCount), 0, impossible), f32(labelCount));
    losses[clip] = select(-total.x - total.y, 0, impossible);
  }`;

/** For a shader of `eachRow` that reads `logits`. A log-probability is the logit less both numbers of the result. */
export const NORMALIZER = wgsl`
  fn normalizer(start: u32, count: u32, first: u32) -> vec2f {
    var mine = -3e38f;
    for (var c = first; c < count; c += TEAM) {
      mine = max(mine, logits[start + c]);
    }
    let high = teamMax(vec2f(mine)).x;
    var sum = 0.0;
    for (var c = first; c < count; c += TEAM) {
      let x = logits[start + c] - high;
      sum += keepNaN(x, exp(x));
    }
    return vec2f(high, safeLog(teamSum(vec2f(sum)).x));
  }`;
