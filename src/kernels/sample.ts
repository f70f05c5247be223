// Samples a token from each row of logits, so that only its id has to leave the GPU. The steps are in the order of
// transformers: repetition penalty, temperature, top-k, top-p, min-p. A workgroup serves one row, and each thread a
// contiguous range of the vocabulary.
//
// Nothing is sorted. Each filter keeps the logits at or above a threshold. For top-k and top-p, radix select finds that
// threshold one byte at a time, from a histogram. Its counts are integers, so the atomics are deterministic.

import type { Kernel } from "../gpu/kernel.ts";
import { MATH } from "./wgsl/math.ts";
import { ceilDiv, wgsl } from "./wgsl/template.ts";

const CODE = wgsl`
  ${MATH}
  struct Settings { temperature: f32, topK: f32, topP: f32, minP: f32, repetitionPenalty: f32 }

  var<workgroup> histogram: array<atomic<u32>, 256>;
  var<workgroup> partials: array<f32, THREADS>;
  // For the argmax: the largest key, and its first id, counted from the row's end.
  var<workgroup> maxKey: atomic<u32>;
  var<workgroup> argmaxFromEnd: atomic<u32>;
  var<workgroup> anyNonFinite: atomic<u32>;
  // Radix select's state: the threshold's bytes so far, and the amount that remains to be found.
  var<workgroup> found: vec2u;

  // This thread's logits: the indices from x up to y.
  var<private> range: vec2u;
  var<private> maxLogit: f32;
  // Where this row starts, in "logits" and in "seen".
  var<private> starts: vec2u;

  fn logitAt(i: u32) -> f32 {
    let logit = logits[i];
    let penalty = settings[0].repetitionPenalty;
    let id = i - starts.x;
    if (penalty == 1 || extractBits(seen[starts.y + id / 32], id % 32, 1) == 0) {
      return logit;
    }
    return select(logit / penalty, logit * penalty, logit < 0);
  }

  // An integer that sorts as the logit does.
  fn keyOf(logit: f32) -> u32 {
    let bits = bitcast<u32>(logit);
    return select(bits | 0x80000000u, ~bits, bits >= 0x80000000u);
  }

  // The unnormalized probability, or 0 below the threshold.
  fn weightOf(logit: f32, threshold: u32) -> f32 {
    // The quotient could overflow, and exp(-200) is zero too.
    let weight = exp(max(logit - maxLogit, -200 * settings[0].temperature) / settings[0].temperature);
    return select(0, weight, keyOf(logit) >= threshold);
  }

  // The total weight of the logits at or above the threshold. Each thread's share stays in "partials".
  fn totalFrom(threshold: u32, thread: u32) -> f32 {
    var sum = 0.0;
    for (var i = range.x; i < range.y; i++) {
      sum += weightOf(logitAt(i), threshold);
    }
    partials[thread] = sum;
    // Every thread has written its share before any is read.
    workgroupBarrier();
    var total = 0.0;
    for (var other = 0u; other < THREADS; other++) {
      total += partials[other];
    }
    return total;
  }

  // The largest threshold at which the logits' amounts add up to "wanted". For top-p a logit's amount is its weight
  // times "unit". For top-k "unit" is 0, and each logit counts as 1.
  fn radixSelect(wanted: u32, unit: f32, minKey: u32, thread: u32) -> u32 {
    var state = vec2u(0, wanted);
    for (var shift = 24; shift >= 0; shift -= 8) {
      for (var i = range.x; i < range.y; i++) {
        let bytes = keyOf(logitAt(i)) >> u32(shift);
        if (bytes >> 8 == state.x) {
          atomicAdd(&histogram[bytes & 255], select(u32(round(unit * weightOf(logitAt(i), minKey))), 1, unit == 0));
        }
      }
      // The histogram is complete before it is read.
      workgroupBarrier();
      if (thread == 0) {
        var byte = 255u;
        for (; byte > 0 && atomicLoad(&histogram[byte]) < state.y; byte--) {
          state.y -= atomicLoad(&histogram[byte]);
        }
        found = vec2u((state.x << 8) | byte, state.y);
      }
      state = workgroupUniformLoad(&found);
      for (var bin = thread; bin < 256; bin += THREADS) {
        atomicStore(&histogram[bin], 0);
      }
      // The histogram is cleared before any thread adds to it again.
      workgroupBarrier();
    }
    return state.x;
  }

  fn run(row: u32, thread: u32) {
    let start = row * p.vocabulary;
    starts = vec2u(start, row * ((p.vocabulary + 31) / 32));
    range = start + min(vec2u(thread, thread + 1) * p.idsPerThread, vec2u(p.vocabulary));
    var best = vec2u(0, start);
    for (var i = range.x; i < range.y; i++) {
      best = select(best, vec2u(keyOf(logitAt(i)), i), keyOf(logitAt(i)) > best.x);
      if (!isFinite(logits[i])) {
        atomicStore(&anyNonFinite, 1);
      }
    }
    atomicMax(&maxKey, best.x);
    // Every thread has contributed its maximum.
    workgroupBarrier();
    if (best.x == atomicLoad(&maxKey)) {
      atomicMax(&argmaxFromEnd, start + p.vocabulary - 1 - best.y);
    }
    // Every tie is settled, in favour of the lowest id, before the argmax is read.
    workgroupBarrier();
    var chosen = start + p.vocabulary - 1 - atomicLoad(&argmaxFromEnd);
    maxLogit = logitAt(chosen);

    let sampling = settings[0];
    if (sampling.temperature > 0) {
      var threshold = 0u;
      if (sampling.topK > 0) {
        threshold = radixSelect(u32(sampling.topK), 0, 0, thread);
      }
      if (sampling.topP < 1) {
        // Probabilities count in steps of 2^-31. A sum that misses top-p by its rounding alone still reaches it.
        let unit = 0x1p31 / totalFrom(threshold, thread);
        threshold = max(threshold, radixSelect(max(1, u32(sampling.topP * 0.999999 * 0x1p31)), unit, threshold, thread));
      }
      if (sampling.minP > 0) {
        threshold = max(threshold, keyOf(min(maxLogit, maxLogit + max(sampling.temperature * log(sampling.minP), -1e37))));
      }
      // Inverse transform sampling: first the thread's range in which the draw falls, and then the id.
      var rest = draws[row] * totalFrom(threshold, thread);
      if (thread == 0) {
        var first = start;
        for (var other = 0u; other < THREADS && rest >= 0; other++) {
          first = select(first, start + other * p.idsPerThread, partials[other] > 0);
          rest -= partials[other];
        }
        rest = max(0, rest + partials[(first - start) / p.idsPerThread]);
        for (var i = first; i < min(first + p.idsPerThread, start + p.vocabulary) && rest >= 0; i++) {
          let weight = weightOf(logitAt(i), threshold);
          chosen = select(chosen, i, weight > 0);
          rest -= weight;
        }
      }
    }
    if (thread == 0) {
      ids[row] = select(f32(chosen - start), -1, atomicLoad(&anyNonFinite) == 1);
    }
  }`;

/**
 * Gives each row's id, from its logits, uniform random draw and bitset of seen ids. It is -1 if a logit is not finite.
 */
export function sampleKernel(rows: number, vocabulary: number): Kernel {
  return {
    name: "sample",
    // A CPU pays for each thread at each barrier.
    tuning: () => ({ key: "sample", variants: ({ kernels }) => [kernels === "gpu" ? "256" : "16"] }),
    shader: (threads) => ({
      reads: { logits: "f32", settings: "Settings", draws: "f32", seen: "u32" },
      writes: { ids: "f32" },
      sizes: { vocabulary, idsPerThread: ceilDiv(vocabulary, Number(threads)) },
      threads: Number(threads),
      groups: rows,
      code: `const THREADS = ${threads}u;\n${CODE}`,
    }),
  };
}
