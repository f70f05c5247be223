// What narrow numbers cost: the validation loss in each precision, and the perplexity of quantised weights.

import { readFileSync, writeFileSync } from "node:fs";
import { BenchError, type Figure, markdownTable, percentApart } from "./figures.ts";
import { type Flags, type Metrics, pretrain, runner, scratchPath } from "./whole-run.ts";

/** The usual recipe for Tiny Shakespeare. */
const RECIPE: Flags = {
  "val-split": 0.1,
  "batch-size": 12,
  "seq-len": 64,
  lr: 1e-3,
  "warmup-ratio": 0.2,
  schedule: "cosine",
  "min-lr": 1e-4,
  "adam-beta2": 0.99,
  "weight-decay": 0.1,
  "grad-clip": 1,
  "log-every": 50,
};

/** The percent by which each precision's loss may differ from f32's. */
export const PRECISION_TARGETS: Record<string, number> = { f16: 1, bf16: 1, fp8: 3 };

export function precisions(text: string, steps: number, narrow: string[]): Figure[] {
  const runs = ["f32", ...narrow].map((precision) => {
    const run = pretrain({ "train-data": text, ...RECIPE, "max-steps": steps, precision });
    console.error(`Validation loss: ${run.evalLoss}`);
    return { precision, ...run };
  });
  const columns = markdownTable(runs, [
    [`After ${steps} steps`, ({ precision }) => precision],
    ["Validation loss", ({ evalLoss }) => evalLoss.toFixed(4)],
    ["Peak MB", ({ peakBytes }) => (peakBytes / 1e6).toFixed(1)],
  ]);
  console.log(`\nAdapter: ${runs[0].adapter}\n\n${columns}`);
  const [exact, ...others] = runs;
  return others.map(({ precision, evalLoss }) => {
    if (evalLoss === exact.evalLoss) throw new BenchError(`${precision} gave f32's very loss, so it ran in f32.`);
    const value = percentApart(evalLoss, exact.evalLoss);
    return {
      what: `Validation loss in ${precision}, from f32's`,
      value,
      unit: "%",
      atMost: PRECISION_TARGETS[precision],
    };
  });
}

export function quantization(model: string, text: string, characters: number): Figure[] {
  const heldOut = scratchPath("held-out.txt");
  writeFileSync(heldOut, readFileSync(text, "utf8").slice(0, characters));
  const runs = [undefined, "int8", "int4"].map((quantize) => {
    const flags = { model, "val-data": heldOut, "seq-len": 256, "batch-size": 1, ...(quantize && { quantize }) };
    const { output, peakBytes } = runner("eval", flags);
    const { eval_perplexity: perplexity, eval_tokens: tokens }: Metrics = JSON.parse(output);
    return { weights: quantize ?? "as stored", perplexity, tokens, peakBytes };
  });
  const [stored, ...quantized] = runs;
  const columns = markdownTable(runs, [
    [`Over ${stored.tokens} tokens`, ({ weights }) => weights],
    ["Perplexity", ({ perplexity }) => perplexity.toFixed(3)],
    ["Peak MB", ({ peakBytes }) => (peakBytes / 1e6).toFixed(1)],
  ]);
  console.log(`\n${columns}`);
  return quantized.map(({ weights, perplexity }) => {
    if (perplexity === stored.perplexity) throw new BenchError(`${weights} changed nothing, so it was not applied.`);
    const value = percentApart(perplexity, stored.perplexity);
    const atMost = weights === "int8" ? 1 : undefined;
    return { what: `Perplexity in ${weights}, from the stored weights'`, value, unit: "%", atMost };
  });
}
