<script lang="ts">
  interface Props {
    /** `text` stands beside the bar. A negative value goes to the left, and one that is not finite has no bar. */
    bars: readonly { label: string; value: number; text: string }[];
    /** The value of a full bar. Default: the largest. */
    full?: number;
    /** Makes each label a button. */
    onpick?: (index: number) => void;
  }

  const { bars, full, onpick }: Props = $props();

  const values = $derived(bars.map(({ value }) => value).filter(Number.isFinite));
  const least = $derived(Math.min(0, ...values));
  const range = $derived((full ?? Math.max(0, ...values)) - least || 1);
</script>

<ul>
  {#each bars as { label, value, text }, index (index)}
    <li>
      {#if onpick}
        <button type="button" class="label" onclick={() => onpick(index)}>{label}</button>
      {:else}
        <span class="label">{label}</span>
      {/if}
      {#if Number.isFinite(value)}
        <span
          class={["bar", { negative: value < 0 }]}
          style:margin-left="{(100 * (Math.min(0, value) - least)) / range}%"
          style:width="{(100 * Math.abs(value)) / range}%"
        ></span>
      {/if}
      <span class="hint">{text}</span>
    </li>
  {/each}
</ul>

<style>
  ul {
    display: grid;
    grid-template-columns: fit-content(45%) minmax(2rem, 1fr) auto;
    gap: 0.25rem 0.75rem;
    padding: 0;
  }

  li {
    display: grid;
    grid-column: 1 / -1;
    grid-template-columns: subgrid;
    align-items: center;
  }

  .label {
    min-height: 1.6rem;
    font: 0.875rem / 1.6 var(--mono);
    text-align: left;
    overflow-wrap: anywhere;
  }

  button {
    padding: 0 0.5rem;
    border-color: var(--line);
  }

  .bar {
    min-width: 2px;
    height: 0.8rem;
    border-radius: 0.2rem;
    background: var(--accent);
  }

  .negative {
    background: var(--series-2);
  }

  .hint {
    grid-column: 3;
    font-variant-numeric: tabular-nums;
    text-align: right;
  }
</style>
