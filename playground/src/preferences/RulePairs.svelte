<script lang="ts">
  import type { Progress } from "../../../src/io/index.ts";
  import { route } from "../shell/route.svelte.ts";
  import { gpu } from "../shell/support.svelte.ts";
  import { Action } from "../ui/action.svelte.ts";
  import Written from "../ui/Written.svelte";
  import { preferences } from "./preferences.svelte.ts";
  import { leadOf } from "./rows.ts";
  import { RULES, type Rule } from "./rules.ts";

  const { model, rule }: { model: string; rule: Rule } = $props();

  const SHOWN = 3;
  const action = new Action();
  const pairs = $derived(preferences.madeFrom(model));
  /** Spread over the list, which is in order of prompt and score. */
  const shown = $derived(pairs.filter((_, index) => index % Math.ceil(pairs.length / SHOWN) === 0));
  let progress = $state.raw<Progress>();

  function preview(): void {
    progress = undefined;
    action.run(async (signal) => {
      await preferences.pairMaker(model, Number(route.params.seed) || 0)(signal, (latest) => (progress = latest));
    });
  }

  $effect(() => () => action.stop());
</script>

<p class="hint">
  An answer's score is {RULES[rule.name].score}. The higher score is picked.
  {#if rule.name === "sentiment"}
    The ratings are AFINN-165, by Finn Årup Nielsen.
  {/if}
</p>

{#if shown.length > 0}
  <ul class="stack" aria-label="Some of the pairs">
    {#each shown as pair, index (index)}
      <li>
        {#each [pair.chosen, pair.rejected] as text, side (side)}
          <div class={{ rejected: side === 1 }}>
            <p class="hint">{side === 0 ? "Chosen" : "Rejected"}, score {Number(pair.scores[side].toFixed(1))}</p>
            <Written prompt={leadOf(pair)} {text} />
          </div>
        {/each}
      </li>
    {/each}
  </ul>
{/if}

<div class="row">
  {#if action.busy}
    <button type="button" onclick={() => action.stop()}>Stop sampling</button>
  {:else if pairs.length === 0}
    <button type="button" disabled={gpu.missing} onclick={preview}>Show some pairs</button>
  {/if}
  <p class="hint" role="status">
    {#if action.busy}
      Sampling{progress ? `: ${progress.done} of ${progress.total} answers` : "…"}
    {:else if pairs.length > 0}
      {shown.length} of {pairs.length} pairs from the model's own samples.
    {:else}
      Training makes them by itself.
    {/if}
  </p>
</div>
{#if action.problem}
  <p class="problem" role="alert">{action.problem}</p>
{/if}

<style>
  ul {
    padding: 0;
  }

  li {
    display: grid;
    grid-template-columns: repeat(auto-fit, minmax(min(14rem, 100%), 1fr));
    gap: 0.25rem 1rem;
  }

  li > div {
    padding-left: 0.75rem;
    border-left: 3px solid var(--accent);
  }

  li > .rejected {
    border-color: var(--series-2);
  }
</style>
