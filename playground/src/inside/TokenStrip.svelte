<script lang="ts">
  import { formatShare } from "./softmax.ts";

  interface Props {
    labels: readonly string[];
    /** Of each token after the first. */
    logProbs: Float32Array;
    at: number;
    onpick(index: number): void;
  }

  const { labels, logProbs, at, onpick }: Props = $props();
</script>

<!-- Radio buttons are one stop for Tab, and the arrow keys move among them. -->
<div role="radiogroup" aria-label="Tokens">
  {#each labels as label, index (index)}
    {const chance = $derived(index > 0 ? Math.exp(logProbs[index - 1]) : 0)}
    <label style:--strength="{Math.round(45 * chance)}%" title={index > 0 ? formatShare(chance) : undefined}>
      <input type="radio" name="token" checked={index === at} onchange={() => onpick(index)}>{label}
    </label>
    {#if label.endsWith("↵")}
      <span></span>
    {/if}
  {/each}
</div>

<style>
  div {
    display: flex;
    flex-wrap: wrap;
    gap: 0.2rem 2px;
    font: 1.05rem / 1.9 var(--mono);
  }

  label {
    position: relative;
    min-width: 1.5rem;
    padding: 0 0.25rem;
    border: 1px solid var(--line);
    border-radius: 0.3rem;
    background: color-mix(in srgb, var(--accent) var(--strength), var(--card));
    text-align: center;
    overflow-wrap: anywhere;
  }

  label:hover {
    border-color: var(--accent);
  }

  label:has(:checked) {
    border-color: var(--ink);
    box-shadow: 0 0 0 1px var(--ink);
  }

  label:has(:focus-visible) {
    outline: 2px solid var(--accent);
    outline-offset: 2px;
  }

  input {
    position: absolute;
    inset: 0;
    width: 100%;
    height: 100%;
    opacity: 0;
    cursor: pointer;
  }

  span {
    flex-basis: 100%;
  }
</style>
