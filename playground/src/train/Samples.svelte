<script lang="ts">
  import { leadOfSample } from "../preferences/rows.ts";
  import { formatCount } from "../ui/format.ts";
  import Written from "../ui/Written.svelte";
  import type { RunView } from "./run-view.svelte.ts";

  const { run }: { run: RunView | undefined } = $props();

  const samples = $derived(run?.samples ?? []);
</script>

<section class="card" aria-labelledby="samples">
  <h2 id="samples">What it writes as it learns</h2>
  {#if samples.length === 0}
    <p class="hint">Samples appear here during training: first letters, then words, then something like sentences.</p>
  {:else}
    <ol class="entries">
      {#each samples.toReversed() as { step, prompt, text } (step)}
        <li>
          <span class="hint">Step {formatCount(step)}</span>
          <Written prompt={leadOfSample(prompt, run?.start?.plan.form)} {text} />
        </li>
      {/each}
    </ol>
  {/if}
</section>
