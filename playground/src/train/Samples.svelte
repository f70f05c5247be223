<script lang="ts">
  import { formatCount } from "./format.ts";
  import type { Run } from "./run.svelte.ts";
  import Written from "./Written.svelte";

  const { samples }: { samples: Run["samples"] } = $props();
</script>

<section class="card" aria-labelledby="samples">
  <h2 id="samples">What it writes as it learns</h2>
  {#if samples.length === 0}
    <p class="hint">Samples appear here during training: first letters, then words, then something like sentences.</p>
  {:else}
    <ol>
      {#each samples.toReversed() as { step, prompt, text } (step)}
        <li>
          <span class="hint">Step {formatCount(step)}</span>
          <Written {prompt} {text} />
        </li>
      {/each}
    </ol>
  {/if}
</section>

<style>
  ol {
    padding: 0;
  }

  li {
    display: grid;
    align-items: baseline;
    gap: 0.25rem 1rem;
    padding: 0.75rem 0;
    border-top: 1px solid var(--line);
  }

  li:last-child {
    padding-bottom: 0;
  }

  @media (min-width: 36rem) {
    li {
      grid-template-columns: 5.5rem minmax(0, 1fr);
    }
  }
</style>
