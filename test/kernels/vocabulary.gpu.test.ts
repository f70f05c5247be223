import { describe } from "vitest";
import { embedding, targetLogProbs } from "../../src/autograd/ops/vocabulary.ts";
import { tensor } from "../../src/index.ts";
import { checkOp, MANY_ROWS } from "../support/check-op.ts";
import * as ref from "../support/reference.ts";

/** Random ids, with the first and the last of the vocabulary among them. */
function idsFor(tokens: number, shards: number[]): Uint32Array {
  const vocabSize = ref.total(shards);
  return ref
    .randomIds(tokens, vocabSize)
    .with(0, 0)
    .with(-1, vocabSize - 1);
}

describe("embedding", () => {
  function checkEmbedding(name: string, tokens: number, width: number, shards: number[]): void {
    const ids = idsFor(tokens, shards);
    checkOp(
      name,
      (...tables) => embedding(tables, tensor(tables[0].device, ids)),
      (...tables) => ref.embedding(ref.concat(tables), ids),
      shards.map((rows) => [rows, width]),
    );
  }
  for (const width of [5, 8]) {
    checkEmbedding("one token", 1, width, [3]);
    checkEmbedding("unused rows", 5, width, [19]);
    checkEmbedding("repeated ids in shards", 41, width, [4, 4, 3]);
  }
  for (const rows of MANY_ROWS) checkEmbedding("long chains", 2 * rows, 1, [7]);
});

describe("head", () => {
  function checkHead(name: string, tokens: number, width: number, shards: number[], gain = 2): void {
    const targets = idsFor(tokens, shards);
    checkOp(
      name,
      (hidden, ...tables) => targetLogProbs(hidden, tables, tensor(hidden.device, targets)),
      (hidden, ...tables) => ref.targetLogProbs(hidden, ref.concat(tables), targets),
      [{ shape: [tokens, width], values: (x) => gain * x }, ...shards.map((rows) => [rows, width])],
      { only: "rows" },
    );
  }
  checkHead("shards", 7, 5, [9, 131, 3]);
  checkHead("shards", 8, 8, [8, 136, 4]);
  checkHead("logits that would overflow exp", 8, 8, [8, 8], 100);
  checkHead("chunks of the vocabulary", 4, 4, [4096 + 8, 12]);
  checkHead("chunks of the tokens", 4096 + 4, 4, [4]);
  for (const rows of MANY_ROWS) checkHead("many groups", rows, 3, [3]);
});
