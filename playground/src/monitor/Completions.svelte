<script lang="ts">
  import type { EventOf } from "../train/run-view.svelte.ts";
  import { formatCount } from "../ui/format.ts";
  import Written from "../ui/Written.svelte";

  const { step, groups }: EventOf<"completions"> = $props();

  const { prompt, completions } = $derived(groups[0]);
</script>

<section class="card" aria-labelledby="completions">
  <h2 id="completions">One prompt's completions at step {formatCount(step)}</h2>
  <Written {prompt} text="" />
  <ol class="entries">
    {#each completions.toSorted((a, b) => b.reward - a.reward) as { text, reward }, index (index)}
      <li>
        <span class="hint">Reward {Number(reward.toPrecision(4))}</span>
        <Written prompt="" {text} />
      </li>
    {/each}
  </ol>
</section>
