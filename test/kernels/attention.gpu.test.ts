// Sizes are [queries, keys, heads, kvHeads, width]. Only a new width compiles new shaders.

import { describe } from "vitest";
import { causal, checkAttention } from "../support/check-attention.ts";

describe.for([6, 16])("head width %i", (width) => {
  checkAttention("one token", [1, 1, 1, 1, width], causal);
  checkAttention("causal, in whole tiles", [64, 64, 2, 2, width], causal);
  checkAttention("grouped heads", [37, 37, 6, 2, width], causal);
  checkAttention("five groups", [3, 3, 5, 5, width], causal);
  checkAttention("thirteen groups", [3, 3, 13, 13, width], causal);
  checkAttention("a window", [101, 101, 1, 1, width], (query) => [Math.max(0, query - 9), query + 1]);
  checkAttention("documents", [70, 70, 2, 1, width], (query) => [query - (query % 23), query + 1]);
  checkAttention("two answers to a prompt", [130, 130, 1, 1, width], (query) =>
    query < 99 ? [0, query + 1] : [0, 21, 99, query + 1],
  );
  checkAttention("two ranges in a tile", [9, 40, 1, 1, width], (query) => [query, query + 2, 20, 35]);
  checkAttention("ranges that overlap or are out of order", [40, 70, 1, 1, width], (query) => [30, 69, 0, query]);
  checkAttention("empty rows and tiles", [70, 70, 2, 1, width], (query) => (query % 3 && query < 30 ? [5, 20] : []));
  checkAttention("few queries of a long cache", [3, 77, 2, 1, width], (query) => [0, 60 + query]);
  checkAttention("many queries of few keys", [45, 5, 2, 2, width], () => [0, 5]);
  checkAttention("scores that would overflow exp", [5, 40, 1, 1, width], () => [0, 40], { gain: 300, gradient: false });
});
