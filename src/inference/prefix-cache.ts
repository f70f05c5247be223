// Prefix caching for a conversation. Each turn's prompt is the whole conversation, as the chat template writes it, and
// only what follows its longest common prefix with the cached tokens is read. Comparing ids keeps that right when a
// template rewrites earlier turns, as Qwen3's drops their reasoning, or when an answer's text is tokenized otherwise
// than it was sampled.

import { Attention } from "../models/attention.ts";
import type { Decoder } from "../models/decoder.ts";
import { KvCache } from "../models/kv-cache.ts";

/** Stands in for the KV cache of one sequence. Ids do not tell images apart, so all prompts must show the same. */
export class PrefixCache implements Pick<KvCache, "restart" | "sample"> {
  #cache: KvCache | undefined;
  /** The tokens that the cache has read. */
  #ids: number[] = [];
  #size = 0;
  #awaitsPrompt = false;

  constructor(
    private readonly model: Decoder,
    private readonly leastSlots = 2048,
  ) {}

  restart([size]: readonly number[]): void {
    [this.#size, this.#awaitsPrompt] = [size, true];
    if (!this.#cache?.fits([size])) this.dispose();
  }

  async sample(...[[ids], sampling, draws, images = []]: Parameters<KvCache["sample"]>): Promise<Map<number, number>> {
    // A full cache gives way to one twice as large, so over a conversation few tokens are read again.
    this.#cache ??= new KvCache(this.model, [Math.max(this.leastSlots, 2 * this.#size)]);
    const kept = this.#awaitsPrompt ? this.#rewind(this.#cache, ids) : 0;
    this.#awaitsPrompt = false;
    const unread = ids.slice(kept);
    const shown = images[0]?.filter(({ at }) => at >= kept).map((image) => ({ ...image, at: image.at - kept }));
    for (const id of unread) this.#ids.push(id);
    return this.#cache.sample([unread], sampling, draws, [shown]).catch((error: unknown) => {
      this.dispose();
      throw error;
    });
  }

  /** Drops the cached tokens that `prompt` does not start with, and gives the count of those that stay. */
  #rewind(cache: KvCache, prompt: readonly number[]): number {
    let kept = 0;
    // The last token is always read, for the logits after it.
    while (kept < prompt.length - 1 && prompt[kept] === this.#ids[kept]) kept++;
    // A convolution's or a recurrence's state cannot go back, so it starts again.
    if (kept < this.#ids.length && !this.model.blocks.every(({ mixer }) => mixer instanceof Attention)) kept = 0;
    this.#ids.length = kept;
    if (kept === 0) cache.restart([this.#size]);
    else cache.rewind(this.#ids);
    return kept;
  }

  dispose(): void {
    this.#cache?.dispose();
    [this.#cache, this.#ids] = [undefined, []];
  }
}
