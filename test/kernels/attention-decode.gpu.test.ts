import { expect, test } from "vitest";
import { tensor } from "../../src/autograd/create.ts";
import { nodesFor } from "../../src/autograd/graph.ts";
import { attention } from "../../src/autograd/ops/attention.ts";
import { withRecording } from "../../src/autograd/tensor.ts";
import { encodeMask, type KeyRanges } from "../../src/kernels/attention-mask.ts";
import { verifyOp } from "../support/check-op.ts";
import * as ref from "../support/reference.ts";

/** One for each query: long, short, empty, two apart, overlapping, out of order, and after an empty one. */
const RANGES: KeyRanges[] = [
  [0, 301],
  [7, 8],
  [],
  [3, 40, 170, 299],
  [30, 200, 0, 45],
  [200, 260, 1, 130],
  [9, 9, 2, 20],
];

// At width 20 some lanes belong to no crew.
test.for([
  [20, 2],
  [20, 300],
  [256, 2],
])("decoding at head width %i, with queries up to %i", ([width, gain]) =>
  verifyOp(
    (q, k, v) => {
      const mask = tensor(
        q.device,
        encodeMask(RANGES.length, 301, (query) => RANGES[query]),
      );
      const o = withRecording(false, () => attention(q, k, v, mask));
      expect(nodesFor([o]).map(({ kernel }) => kernel.name)).toEqual(["attention for decoding"]);
      return o;
    },
    (q, k, v) => ref.attention(q, k, v, (query) => RANGES[query]),
    [{ shape: [RANGES.length, 6, width], values: (x) => gain * x }, [301, 2, width], [301, 2, width]],
    { gradient: false },
  ),
);
