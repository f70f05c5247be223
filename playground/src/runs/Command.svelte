<script lang="ts">
  import Copy from "../ui/Copy.svelte";

  /** `label` completes "Copy …" for a screen reader. */
  const { line, label }: { line: string; label: string } = $props();

  let code = $state<HTMLElement>();
</script>

<div>
  <code bind:this={code}
    >{#each line.split(/(--\S+)/) as part, index (index)}
      <span class={{ flag: index % 2 }}>{part}</span>
    {/each}</code
  >
  <Copy text={line} {label} shownIn={() => code} />
</div>

<style>
  div {
    display: flex;
    align-items: center;
    justify-content: space-between;
    gap: 0.75rem;
    padding-left: 0.9rem;
    border-radius: 0.5rem;
    background: var(--page);
  }

  code {
    padding-block: 0.5rem;
    overflow-wrap: anywhere;
  }

  .flag {
    white-space: nowrap;
  }
</style>
