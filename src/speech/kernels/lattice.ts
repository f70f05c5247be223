// The forward-backward algorithm, as the CTC and TDT losses share it. Each sums the probabilities of all alignments,
// which are the paths through a *lattice*, in log space. Two workgroups serve a clip: one computes alpha, the sum over
// paths from the start to each node, and the other beta, from each node to the end. The gradient follows from a node's
// posterior, alpha * beta / total.
//
// On a long clip these logarithms are in the thousands, where f32 keeps three decimals, and a posterior depends on
// their differences. So a *score* is a log-probability in two parts: an integer, which is exact, and a small remainder.

import { MATH } from "../../kernels/wgsl/math.ts";
import { wgsl } from "../../kernels/wgsl/template.ts";

export const LATTICE_THREADS = 256;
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

  // log(a / b). The rounding changes nothing, but stops the compiler from reassociating the sum.
  fn logRatio(a: Score, b: Score) -> f32 {
    return round(a.x - b.x) + (a.y - b.y);
  }

  fn ratio(a: Score, b: Score) -> f32 {
    let x = logRatio(a, b);
    return keepNaN(x, select(exp(max(x, -80)), 0, x < -80));
  }

  fn times(a: Score, logProb: f32) -> Score {
    let remainder = a.y + logProb;
    let carry = round(remainder);
    return Score(a.x + carry, remainder - carry);
  }

  // The sum of two probabilities: logaddexp.
  fn plus(a: Score, b: Score) -> Score {
    let x = logRatio(a, b);
    return times(select(b, a, x > 0), keepNaN(x, log(1 + exp(max(-abs(x), -80)))));
  }`;

/** Writes a clip's outcome and loss. A clip with no alignment gets a loss of 0, as with PyTorch's `zero_infinity`. */
export const WRITE_LOSS = wgsl`
  fn writeLoss(clip: u32, total: Score, frameCount: u32, labelCount: u32) {
    let impossible = isFinite(total.x) && total.x < NEVER.x / 2;
    outcomes[clip] = vec4f(total, select(f32(frameCount), 0, impossible), f32(labelCount));
    losses[clip] = select(-total.x - total.y, 0, impossible);
  }`;

/**
 * A log-softmax's normalizer, (maximum, log of the sum of exp(logit - maximum)), for a shader of `eachRow` that reads
 * `logits`. A log-probability is the logit minus both numbers.
 */
export const NORMALIZER = wgsl`
  fn normalizer(start: u32, count: u32, first: u32) -> vec2f {
    var threadMax = -3e38f;
    for (var c = first; c < count; c += THREADS_PER_ROW) {
      threadMax = max(threadMax, logits[start + c]);
    }
    let maxLogit = rowMax(vec2f(threadMax)).x;
    var sum = 0.0;
    for (var c = first; c < count; c += THREADS_PER_ROW) {
      let x = logits[start + c] - maxLogit;
      sum += keepNaN(x, exp(x));
    }
    return vec2f(maxLogit, safeLog(rowSum(vec2f(sum)).x));
  }`;
