// A convolution's or a recurrence's state stays within its own sequence. test/parity/families.test.ts compares with transformers.

import { describe, expect, test } from "vitest";
import { Decoder } from "../../src/models/decoder.ts";
import { parseModelConfig } from "../../src/models/families/index.ts";
import { KvCache } from "../../src/models/kv-cache.ts";
import { packTokens } from "../../src/models/packing.ts";
import { DELTA_SPECK, largestGap, SPECK, sharedDevice } from "../runs/fixtures.ts";
import "../support/bounds.ts";
import { logitsOf } from "./logits.ts";

const VOCABULARY = 50;
const LFM2 = { ...SPECK, model_type: "lfm2", block_auto_adjust_ff_dim: false, full_attn_idxs: [1], conv_L_cache: 4 };
const device = await sharedDevice();
const idsOf = (length: number, salt: number) => Array.from({ length }, (_, i) => (i * i + salt) % VOCABULARY);

describe.each([LFM2, DELTA_SPECK])("$model_type", (config) => {
  const json = { ...config, vocab_size: VOCABULARY, initializer_range: 0.5 };
  const model = new Decoder(device, parseModelConfig(json, "config"), { seed: 7 });

  test("documents that are packed together have the logits that they have alone", async () => {
    const documents = [idsOf(5, 1), idsOf(1, 2), idsOf(7, 3)];
    const positions = Uint32Array.from(documents.flatMap((ids) => [...ids.keys()]));
    const tokens = packTokens(model, Uint32Array.from(documents.flat()), positions, (i) => [i - positions[i], i + 1]);
    const alone: number[] = [];
    for (const ids of documents) alone.push(...(await logitsOf(model, ids)));
    expect(largestGap(await model.logits(model.forward(tokens)).read(), alone)).toBeLessThan(1e-4);
  });

  test("a cache keeps each sequence's state across chunks and rests, from a shared prompt, and not past a restart", async () => {
    const cache = new KvCache(model, [80, 40, 40, 40]);
    for (const length of [34, 2]) {
      const prompt = idsOf(length, length);
      const rows = [1, 2, 3].map((salt) => [...prompt, ...idsOf(38, salt)]).concat([idsOf(5, 9)]);
      const wholes: (Float32Array | Uint32Array)[] = [];
      for (const ids of rows) wholes.push(await logitsOf(model, ids));
      cache.restart([80, 40, 40, 40], [undefined, { parent: 0, length }, { parent: 0, length }]);
      let read = [0, 0, 0, 0];
      // Sequence 2 rests while its parent moves on, and sequence 3 starts late.
      for (const steps of [
        [0, 0, 0, 0],
        [1, 1, 0, 0],
        [2, 1, 0, 1],
        [37, 3, 2, 4],
        [38, 4, 3, 5],
      ]) {
        const ends = steps.map((step, i) => (i < 3 ? length + step : step));
        const found = await cache.extend(rows.map((ids, i) => ids.slice(read[i], ends[i])));
        expect(found.size).toBe(ends.filter((end, i) => end > read[i]).length);
        for (const [i, logits] of found) {
          const whole = wholes[i].slice((ends[i] - 1) * VOCABULARY, ends[i] * VOCABULARY);
          expect(largestGap(logits, whole)).toBeLessThan(1e-4);
        }
        read = ends;
      }
    }
    cache.dispose();
  });
});
