// Whole models, timed through the code that a run and `generate` use. Their weights are random, and nothing is written.

import type { Device, Precision } from "../gpu/device.ts";
import { CausalLM } from "../hf/causal-lm.ts";
import type { PRESETS } from "../hf/presets.ts";
import type { Host } from "../host.ts";
import { KvCache } from "../models/kv-cache.ts";
import { GREEDY } from "../models/sampling.ts";
import { resolveConfig } from "../runs/config/config.ts";
import { planOf } from "../runs/plan.ts";
import { makeTrainer } from "../runs/setup.ts";
import { openText } from "../runs/text/open.ts";
import { checkResult, median, type Timing, timeRounds } from "./clock.ts";
import { logitsAfter } from "./inspect.ts";
import { agrees, attentionFlops, type Measurement } from "./operations.ts";

export interface Workload {
  readonly model: keyof typeof PRESETS;
  readonly rows: number;
  readonly length: number;
}

const SENTENCE = "The sea was calm that day, so we sailed. ";
/** With f16, the first steps may be skipped while the loss scale comes down. */
const MOST_FIRST_STEPS = 20;
/** One update on so simple a text gains more, even in the smallest model. */
const LEAST_GAIN = 0.005;
/** How far mixed precision's first losses may be from those of f32. */
const MIXED_PRECISION_TOLERANCE = 0.03;
const [PROMPT_TOKENS, NEW_TOKENS] = [32, 96];

function inputsOf(host: Host, { model, rows, length }: Workload, precision: Precision, signal?: AbortSignal) {
  const trainData = [new File([SENTENCE.repeat(Math.ceil((rows * length + 1) / SENTENCE.length))], "text.txt")];
  const rate = { lr: 1e-4, schedule: "constant" } as const;
  const config = resolveConfig({
    task: "pretrain",
    model,
    trainData,
    batchSize: rows,
    seqLen: length,
    precision,
    ...rate,
  });
  return openText(host, config, { signal });
}

/**
 * Training steps, update included. The first loss must be near that of a uniform guess, and one update must lower it.
 * Both losses are given back, and `expected` is those of the same workload in another precision.
 */
export async function timeTraining(
  host: Host,
  device: Device,
  { precision, expected, ...workload }: Workload & { precision: Precision; expected?: readonly number[] },
  timing: Timing,
): Promise<Measurement & { losses: number[] }> {
  const { signal } = timing;
  const inputs = await inputsOf(host, workload, precision, signal);
  const trainer = makeTrainer(inputs, device);
  await timing.tune?.(trainer.kernels());
  const microBatches = await trainer.loader.read(0);
  const step = () => trainer.step(0, microBatches);

  const losses: number[] = [];
  for (let done = 0, skipped = 0; losses.length < 2 && done < MOST_FIRST_STEPS; done++) {
    signal?.throwIfAborted();
    const { loss, skipped_steps = 0 } = await trainer.metrics(await step());
    if (skipped_steps === skipped) losses.push(loss);
    skipped = skipped_steps;
  }
  const { vocabSize, layers, heads, headWidth } = trainer.model.decoder.config;
  const isNear = (loss: number, to: number, share: number): boolean => Math.abs(loss - to) <= share * to;
  checkResult(
    isNear(losses[0], Math.log(vocabSize), 0.1) &&
      losses[1] < losses[0] - LEAST_GAIN &&
      (expected ?? []).every((loss, index) => isNear(losses[index], loss, MIXED_PRECISION_TOLERANCE)),
    `a training step (its losses: ${losses.map((loss) => loss.toFixed(3)).join(", ") || "none"})`,
  );

  const ms = median(await timeRounds(device, step, timing));
  const tokens = workload.rows * workload.length;
  // Each weight takes a multiply-add for each token: one forward, and two backward.
  const flops =
    6 * planOf(inputs, trainer).parameters * tokens + layers * attentionFlops({ ...workload, heads, headWidth });
  return { ms, flops, tokens, losses };
}

/** One sequence, a token at a time, after a short prompt. The cache must give the logits of a pass without one. */
export async function timeDecoding(
  host: Host,
  device: Device,
  workload: Workload,
  timing: Timing,
): Promise<Measurement> {
  const { source } = await inputsOf(host, workload, "f32", timing.signal);
  const { decoder } = new CausalLM(device, source);
  const ids = [...new TextEncoder().encode(SENTENCE).subarray(0, PROMPT_TOKENS)];
  const cache = new KvCache(decoder, [PROMPT_TOKENS + NEW_TOKENS]);
  const logitsOf = async (more: number[]) => (await cache.extend([more])).get(0) as Float32Array;
  await logitsOf(ids.slice(0, -1));
  const logits = await logitsOf(ids.slice(-1));
  checkResult(agrees(logits, await logitsAfter(decoder, ids)), "decoding");

  // The host waits for each token, so there is nothing to gain from rounds.
  const start = performance.now();
  let [made, id] = [0, ids[0]];
  do {
    timing.signal?.throwIfAborted();
    [id] = (await cache.sample([[id]], GREEDY, [0])).values();
  } while (++made < NEW_TOKENS && performance.now() < start + timing.ms);
  return { ms: (performance.now() - start) / made, tokens: 1 };
}
