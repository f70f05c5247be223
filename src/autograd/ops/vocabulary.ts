// The two ends of a language model: the embedding, from ids to vectors, and the output head, from vectors to
// log-probabilities. Both take their [vocabulary, width] table as a list of shards of whole rows, because it may be
// larger than one WebGPU binding. These shards are all on one GPU.

import { ELEMENT_BYTES } from "../../gpu/storage.ts";
import { embeddingBackward, embeddingForward, linkKernel } from "../../kernels/embedding.ts";
import { headBackward, headForward, SUMMARY_WIDTH } from "../../kernels/head.ts";
import { launch, launchMany, record, type Tensor, withRecording } from "../tensor.ts";
import { add } from "./arithmetic.ts";
import { checkDtype, checkShapes, checkWeight, sameShape, widthOf } from "./checks.ts";
import { product } from "./matmul.ts";
import { concat, split } from "./shape.ts";

/** The head holds the logits of at most this many tokens and this many ids at a time. */
const CHUNK = 4096;

/** Each shard's first id, and after them the size of the vocabulary. */
function firstIds(shards: readonly Tensor[]): number[] {
  const starts = [0];
  for (const { shape } of shards) starts.push(starts[starts.length - 1] + shape[0]);
  return starts;
}

function checkTable(operation: string, shards: readonly Tensor[], ids: Tensor): void {
  for (const shard of shards) checkWeight(operation, shard);
  checkDtype(operation, "u32", ids);
  const fits = shards.every(({ shape }) => sameShape(shape.slice(1), [widthOf(shards[0])]));
  checkShapes(fits, operation, "the table is [rows, width]", ...shards);
}

/** The table's rows for u32 `ids` of any shape: [..., width]. `paddingId` gets no gradient, as in PyTorch. */
export function embedding(shards: readonly Tensor[], ids: Tensor, paddingId?: number): Tensor {
  checkTable("embedding", shards, ids);
  const [tokens, width, starts] = [ids.size, widthOf(shards[0]), firstIds(shards)];
  const links = launch(linkKernel(tokens), [ids], [tokens, 2]);
  const parts = shards.map((shard, index) => {
    const shape = { tokens, width, firstId: starts[index], rows: shard.shape[0], vocabSize: starts[shards.length] };
    const y = launch(embeddingForward(shape), [ids, shard], [...ids.shape, width]);
    return record([shard], y, (dy) => [launch(embeddingBackward(shape, paddingId), [ids, links, dy], shard.shape)]);
  });
  return parts.reduce(add);
}

/**
 * log softmax(hidden table^T)[target] for each token: [tokens, width] and u32 [tokens] give [tokens].
 * This is chunked (fused linear) cross-entropy. The [tokens, vocabulary] logits would be a step's largest tensor, so
 * they exist only one chunk at a time: forward keeps a running log-sum-exp, and backward computes each chunk again.
 */
export function targetLogProbs(hidden: Tensor, shards: readonly Tensor[], targets: Tensor): Tensor {
  checkTable("targetLogProbs", shards, targets);
  checkDtype("targetLogProbs", "f32", hidden);
  const fits = targets.shape.length === 1 && sameShape(hidden.shape, [targets.size, widthOf(shards[0])]);
  const rule = "the input is [tokens, width], the table [ids, width] and the targets [tokens]";
  checkShapes(fits, "targetLogProbs", rule, hidden, shards[0], targets);
  const maxIds = hidden.device.capabilities.bindingBytes / ELEMENT_BYTES / Math.min(CHUNK, targets.size);
  const chunks = shards.flatMap((shard) => split(shard, Math.min(CHUNK, Math.floor(maxIds))));
  const targetParts = split(targets, CHUNK);
  return concat(split(hidden, CHUNK).map((part, index) => chunkedLogProbs(part, chunks, targetParts[index])));
}

function chunkedLogProbs(hidden: Tensor, chunks: readonly Tensor[], targets: Tensor): Tensor {
  const [tokens, starts] = [targets.size, firstIds(chunks)];
  const vocabSize = starts[chunks.length];
  const shapes = chunks.map(({ shape }, i) => ({ tokens, firstId: starts[i], width: shape[0], vocabSize }));
  const logitsOf = (chunk: Tensor): Tensor => withRecording(false, () => product(hidden, chunk, "NT"));

  let outputs: Tensor[] = [];
  for (const [index, chunk] of chunks.entries()) {
    const inputs = [targets, logitsOf(chunk), ...outputs.slice(0, 1)];
    outputs = launchMany(headForward(shapes[index]), inputs, [[tokens, SUMMARY_WIDTH], [tokens]]);
  }
  const [summaries, logProbs] = outputs;

  return record([hidden, ...chunks], logProbs, (dy) => {
    let dHidden: Tensor | undefined;
    const dChunks = chunks.map((chunk, index) => {
      const logits = logitsOf(chunk);
      const dLogits = launch(headBackward(shapes[index]), [targets, logits, summaries, dy], logits.shape);
      const part = product(dLogits, chunk, "NN");
      dHidden = dHidden ? add(dHidden, part) : part;
      return product(dLogits, hidden, "TN");
    });
    return [dHidden, ...dChunks];
  });
}
