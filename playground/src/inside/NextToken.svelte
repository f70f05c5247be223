<script lang="ts">
  import { route } from "../shell/route.svelte.ts";
  import { Answer } from "../ui/answer.svelte.ts";
  import Bars from "../ui/Bars.svelte";
  import { formatCount } from "../ui/format.ts";
  import { worker } from "../worker/client.ts";
  import Pending from "./Pending.svelte";
  import type { PartProps } from "./part.ts";
  import { formatShare, softmax } from "./softmax.ts";
  import TokenStrip from "./TokenStrip.svelte";

  const { passage }: PartProps = $props();

  const [COLDEST, HOTTEST] = [0.1, 3];

  const scores = new Answer(
    () => passage,
    (question, signal) => worker.ask("scoreTokens", [question], signal),
  );
  const at = $derived.by(() => {
    const [wanted, last] = [Number(route.params.at), (scores.value?.ids.length ?? 1) - 1];
    return Number.isInteger(wanted) && wanted >= 0 ? Math.min(wanted, last) : last;
  });
  const next = new Answer(
    () => scores.value?.ids.slice(0, at + 1),
    (ids, signal) => worker.ask("nextTokens", [passage.model, ids], signal),
  );
  const stale = $derived(scores.busy || next.busy);
  let temperature = $derived(Math.min(HOTTEST, Math.max(COLDEST, Number(route.params.temperature) || 1)));
  const chanceOf = $derived(next.value && softmax(next.value.logits, temperature));

  function append(index: number): void {
    if (!next.value || stale) return;
    const { id, text } = next.value.candidates[index];
    route.set({ text, ids: [...next.value.ids, id].join(","), at: undefined });
  }
</script>

<Pending answer={scores} waiting="Reading the text…" />
{#if scores.value}
  {const { ids, labels, logProbs, total, prompted } = $derived(scores.value)}
  {const targets = $derived(logProbs.subarray(Math.max(0, prompted - 1)))}
  <div class="halves">
    <section class="card" aria-busy={scores.busy}>
      <div>
        <h2>The text as tokens</h2>
        <p class="hint">
          The stronger a token's colour, the likelier the model found it. Pick one to see what may follow.
        </p>
      </div>
      <TokenStrip {labels} {logProbs} {at} onpick={(index) => route.set({ at: `${index}` })} />
      <p class="hint">
        {#if total > ids.length}
          Only the first {ids.length} of {formatCount(total)} tokens are read.
        {/if}
        Token {at + 1} is <code>{labels[at]}</code>, with the id {ids[at]}.
        {#if at > 0}
          The model gave it {formatShare(Math.exp(logProbs[at - 1]))}, which is a loss of
          {(-logProbs[at - 1]).toFixed(2)}.
        {:else}
          Nothing predicts the first token.
        {/if}
        {#if targets.length > 0}
          {prompted > 0 ? "After the prompt, the" : "The text's"}
          mean loss is {(-targets.reduce((sum, value) => sum + value) / targets.length).toFixed(3)}.
        {/if}
      </p>
      {#if prompted > 0}
        <p class="hint">
          The first {prompted} tokens are a prompt. Fine-tuning taught the model to answer it, not to predict it.
        </p>
      {/if}
    </section>
    <section class="card" aria-busy={stale}>
      <div>
        <h2>What follows <code>{labels[at]}</code></h2>
        <p class="hint">Pick a token to {at < total - 1 ? "put it in place of the rest of" : "add it to"} the text.</p>
      </div>
      <Pending answer={next} waiting="Working out the next token…" />
      {#if next.value && chanceOf}
        {const bars = $derived(
          next.value.candidates.map(({ id, label }) => ({
            label,
            value: chanceOf(id),
            text: formatShare(chanceOf(id)),
          })),
        )}
        <Bars {bars} full={1} onpick={append} />
        <p class="hint">
          The other {formatCount(next.value.logits.length - bars.length)} tokens share
          {formatShare(bars.reduce((rest, { value }) => rest - value, 1))}.
        </p>
        <label class="field">
          Temperature {temperature.toFixed(1)}
          <input
            type="range"
            min={COLDEST}
            max={HOTTEST}
            step="0.1"
            bind:value={temperature}
            onchange={() => route.set({ temperature: `${temperature}` })}
          >
        </label>
        <p class="hint">The logits are divided by it. Low favours the leader, and high evens the odds.</p>
      {/if}
    </section>
  </div>
{/if}

<style>
  .halves {
    display: grid;
    grid-template-columns: repeat(auto-fit, minmax(min(100%, 24rem), 1fr));
    gap: 1rem;
  }

  .card {
    align-content: start;
  }

  code {
    overflow-wrap: anywhere;
  }
</style>
