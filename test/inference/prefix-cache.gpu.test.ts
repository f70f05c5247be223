import { expect, test, vi } from "vitest";
import { PrefixCache } from "../../src/inference/prefix-cache.ts";
import { Decoder } from "../../src/models/decoder.ts";
import { parseModelConfig } from "../../src/models/families/index.ts";
import { generateIds } from "../../src/models/generator.ts";
import { KvCache } from "../../src/models/kv-cache.ts";
import { GREEDY } from "../../src/models/sampling.ts";
import { DELTA_SPECK, SPECK, sharedDevice } from "../runs/fixtures.ts";
import { from } from "../support/tiers.ts";

const LFM2 = { ...SPECK, model_type: "lfm2", block_auto_adjust_ff_dim: false, full_attn_idxs: [1], conv_L_cache: 4 };
const idsOf = (length: number, salt: number) => Array.from({ length }, (_, i) => (i * i + salt) % 50);

test.runIf(from("ci")).each([SPECK, LFM2, DELTA_SPECK])(
  "$model_type reads only what is new in a conversation, and answers as it does to the whole",
  async (config) => {
    const json = { ...config, vocab_size: 50, initializer_range: 0.4, max_position_embeddings: 64 };
    const model = new Decoder(await sharedDevice(), parseModelConfig(json, "config"), { seed: 7 });
    const cache = new PrefixCache(model, 64);
    const options = { ...GREEDY, temperature: 1, repetitionPenalty: 3, maxNewTokens: 6, seed: 1, stopIds: [] };
    const sample = vi.spyOn(KvCache.prototype, "sample");
    /** The prompt with its answer. `read` is how many of the prompt's tokens must be read. */
    async function turn(prompt: number[], read: number, stopAfter = 6) {
      const [kept, whole]: number[][] = [[], []];
      for await (const id of generateIds(model, prompt, options)) whole.push(id);
      sample.mockClear();
      for await (const id of generateIds(model, prompt, { ...options, cache })) if (kept.push(id) === stopAfter) break;
      expect(kept).toEqual(whole.slice(0, stopAfter));
      expect(sample.mock.calls[0][0][0]).toHaveLength(read);
      return [...prompt, ...kept];
    }
    const rewinds = config === SPECK;
    const first = await turn(idsOf(9, 1), 9);
    // An answer's last token was sampled, but not read.
    const stopped = await turn([...first, ...idsOf(5, 2)], 6, 2);
    const third = await turn([...stopped, ...idsOf(4, 3)], 5);
    const rewritten = [...third.slice(0, 7), 49, ...idsOf(3, 4)];
    await turn(rewritten, rewinds ? 4 : 11);
    const repeated = await turn(rewritten, rewinds ? 1 : 11);
    // Past the cache's size, and the model's context.
    const grown = await turn([...repeated, ...idsOf(70, 5)], 87);
    await turn([...grown, ...idsOf(70, 6)], 71);
    sample.mockRestore();
  },
);
