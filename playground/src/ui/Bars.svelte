<script lang="ts">
  interface Props {
    /** `text` stands beside the bar. */
    bars: readonly { label: string; value: number; text: string }[];
    /** The value of a full bar. Default: the largest. */
    full?: number;
    /** Makes each label a button. */
    onpick?: (index: number) => void;
  }

  const { bars, full, onpick }: Props = $props();

  const most = $derived(full ?? Math.max(...bars.map(({ value }) => value)));
</script>

<ul>
  {#each bars as { label, value, text }, index (index)}
    <li>
      {#if onpick}
        <button type="button" class="label" onclick={() => onpick(index)}>{label}</button>
      {:else}
        <span class="label">{label}</span>
      {/if}
      <span class="bar" style:width="{(100 * value) / (most || 1)}%"></span>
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

  .hint {
    font-variant-numeric: tabular-nums;
    text-align: right;
  }
</style>
