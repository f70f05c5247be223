// The gated delta rule over packed tokens. kernels/delta-rule.ts has the recurrence and the layout of each tensor.

import * as kernels from "../../kernels/delta-rule.ts";
import { launch, launchMany, record, type Tensor } from "../tensor.ts";
import { add } from "./arithmetic.ts";
import { sumTo } from "./broadcast.ts";
import { sum } from "./reduce.ts";

function shapeOf(qk: Tensor, v: Tensor, segments: Tensor): kernels.DeltaShape {
  const [[tokens, , keyHeads, keyWidth], [, heads, valueWidth]] = [qk.shape, v.shape];
  return { tokens, segments: segments.shape[0], keyHeads, heads, keyWidth, valueWidth };
}

/** `v` and the result are [tokens, heads, value width]. `segments` is a TokenLayout's, in the order of the tokens. */
export function gatedDeltaRule(qk: Tensor, v: Tensor, gates: Tensor, segments: Tensor): Tensor {
  const shape = shapeOf(qk, v, segments);
  const { tokens, keyHeads, heads, keyWidth, valueWidth } = shape;
  const columns = [kernels.chunkCount(shape), heads, valueWidth];
  const saved = [v.shape, [...columns, keyWidth], v.shape];
  const [o, states, errors] = launchMany(kernels.deltaForward(shape, false), [segments, gates, qk, v], saved);
  return record([qk, v, gates], o, (dO) => {
    const [given, shapes] = [[segments, gates, qk] as const, [v.shape, states.shape, columns]];
    const [dV, dStates, overlaps] = launchMany(kernels.deltaValueBackward(shape), [...given, dO, states], shapes);
    const byValueHead = [tokens, 2, keyHeads, heads / keyHeads, keyWidth];
    const dQK = add(
      launch(kernels.deltaKeyBackward(shape, "read"), [...given, errors, dO, dV, states], byValueHead),
      launch(kernels.deltaKeyBackward(shape, "write"), [...given, errors, dO, dV, dStates], byValueHead),
    );
    const forGates = [segments, sum(overlaps, -1), errors, v, dV, o, dO];
    const dGates = launch(kernels.deltaGateBackward(shape), forGates, gates.shape);
    return [sumTo(dQK, byValueHead.with(3, 1)).view(qk.shape), dV, dGates];
  });
}

/** For generation: it starts from rows of `cache`, and returns the result and each segment's final state. */
export function cachedDeltaRule(qk: Tensor, v: Tensor, gates: Tensor, segments: Tensor, cache: Tensor): Tensor[] {
  const kernel = kernels.deltaForward(shapeOf(qk, v, segments), true);
  return launchMany(kernel, [segments, gates, qk, v, cache], [v.shape, cache.shape.with(0, segments.shape[0])]);
}
